#include "server/store/job_store.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/text.h"
#include "protocol/device.h"
#include "protocol/job_state.h"
#include "protocol/log_line.h"

namespace ballast::server {
namespace {

using Row = Database::Row;

struct SchemaStep {
  int version;  // The schema version that introduced the statement.
  const char* statement;
};

// The schema migrations. A released one must never change, because a store is upgraded by running
// those that are newer than its version.
constexpr SchemaStep kSchema[] = {
    {1, R"(CREATE TABLE jobs (
             number INTEGER PRIMARY KEY AUTOINCREMENT,
             id TEXT NOT NULL UNIQUE,
             idempotency_key TEXT UNIQUE,
             ended INTEGER NOT NULL,
             record BLOB NOT NULL))"},
    {1, "CREATE INDEX live_jobs ON jobs (number) WHERE ended = 0"},
    {1, R"(CREATE TABLE plans (
             job INTEGER PRIMARY KEY REFERENCES jobs,
             spec BLOB NOT NULL,
             plan BLOB NOT NULL))"},
    {1, R"(CREATE TABLE attempts (
             job INTEGER NOT NULL REFERENCES jobs,
             attempt INTEGER NOT NULL,
             record BLOB NOT NULL,
             PRIMARY KEY (job, attempt)))"},
    {1, R"(CREATE TABLE events (
             cursor INTEGER PRIMARY KEY AUTOINCREMENT,
             job INTEGER NOT NULL REFERENCES jobs,
             worker_id TEXT,
             sequence INTEGER,
             event BLOB NOT NULL,
             UNIQUE (worker_id, sequence)))"},
    {1, "CREATE INDEX events_by_job ON events (job, cursor)"},
    {2, "CREATE TABLE loads (job INTEGER PRIMARY KEY REFERENCES jobs, loads BLOB NOT NULL)"},
    // From here on, `ended` is the Unix time of the end in seconds, and still 0 for a live job.
    {2, "UPDATE jobs SET ended = unixepoch() WHERE ended != 0"},
    {2, "CREATE INDEX ended_jobs ON jobs (ended) WHERE ended > 0"},
    {3, R"(CREATE TABLE exits (
             job INTEGER NOT NULL REFERENCES jobs,
             rank INTEGER NOT NULL,
             exit BLOB NOT NULL,
             PRIMARY KEY (job, rank)))"},
};

constexpr int64_t kEventsPerPruning = 2000;

Database::Blob BlobOf(const google::protobuf::MessageLite& message) {
  return {message.SerializeAsString()};
}

absl::Status Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromString(bytes)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("The job store holds a damaged ", message.GetTypeName(),
                                          ". Restore --state-dir from a backup."));
}

// Returns whether the event changes the record.
bool Advance(const v1::Event& event, v1::JobRecord& record) {
  v1::Job& job = *record.mutable_job();
  if (event.has_step() || event.has_summary()) {
    job.set_iteration(std::max(event.step().iteration(), event.summary().iteration()));
    if (event.step().slowest_rank().ratio() > 0)
      *job.mutable_slowest_rank() = event.step().slowest_rank();
  } else if (event.has_checkpoint()) {
    if (event.checkpoint().iteration() > job.checkpoint_iteration())
      record.set_restarts_at_last_checkpoint(job.restarts());
    job.set_checkpoint_iteration(event.checkpoint().iteration());
  } else if (event.has_save_failure()) {
    job.set_failed_saves(job.failed_saves() + 1);
    *job.mutable_last_failed_save() = event.save_failure();
  } else {
    return false;
  }
  return true;
}

absl::StatusOr<FileDescriptor> LockFolder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  FileDescriptor lock(open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock.valid()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("Cannot write in %s: %s. Give --state-dir a writable folder.",
                        Quoted(folder.string()), error ? error.message() : ErrnoText(errno)));
  }
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::FailedPreconditionError(
        absl::StrFormat("Another coordinator is using %s. Stop it, or give another --state-dir.",
                        Quoted(folder.string())));
  }
  return lock;
}

}  // namespace

JobStore::JobStore(FileDescriptor lock, Database database)
    : lock_(std::move(lock)), database_(std::move(database)) {}

absl::StatusOr<JobStore> JobStore::Open(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "jobs.sqlite";
  ABSL_ASSIGN_OR_RETURN(FileDescriptor lock, LockFolder(folder));
  ABSL_ASSIGN_OR_RETURN(Database database, Database::Open(file));
  JobStore store(std::move(lock), std::move(database));
  ABSL_RETURN_IF_ERROR(store.Prepare(file));
  return store;
}

absl::Status JobStore::Prepare(const std::filesystem::path& file) {
  std::error_code ignored;
  const bool had_log = std::filesystem::exists(file.string() + "-wal", ignored);
  int64_t version = 0;
  ABSL_RETURN_IF_ERROR(database_.Run("PRAGMA user_version", {}, [&](const Row& row) {
    version = row.Integer(0);
    return absl::OkStatus();
  }));
  if (version > kSchemaVersion) {
    // A killed coordinator leaves a write-ahead log, and a newer store must stay untouched.
    if (had_log) database_.KeepLogOnClose();
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has schema version %d, and this coordinator reads up to %d. Upgrade Ballast.",
        Quoted(file.string()), version, kSchemaVersion));
  }
  ABSL_RETURN_IF_ERROR(database_.Run("PRAGMA journal_mode = WAL"));
  return TransactDurably([&]() -> absl::Status {
    if (version == kSchemaVersion) return absl::OkStatus();
    for (const SchemaStep& step : kSchema) {
      if (step.version <= version) continue;
      ABSL_RETURN_IF_ERROR(database_.Run(step.statement));
    }
    return database_.Run(absl::StrCat("PRAGMA user_version = ", kSchemaVersion));
  });
}

// Other transactions survive a crash of the process, but the last few may not survive a power cut.
absl::Status JobStore::TransactDurably(const std::function<absl::Status()>& body) {
  ABSL_RETURN_IF_ERROR(database_.Run("PRAGMA synchronous = FULL"));
  absl::Status status = database_.Transact(body);
  database_.Run("PRAGMA synchronous = NORMAL").IgnoreError();  // FULL is only slower.
  return status;
}

absl::Status JobStore::Add(StoredJob& job, const v1::JobSpec& spec, const v1::Plan& plan,
                           const std::string& idempotency_key) {
  const Database::Value key =
      idempotency_key.empty() ? Database::Value(nullptr) : Database::Value(idempotency_key);
  return TransactDurably([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(
        database_.Run("INSERT INTO jobs (id, idempotency_key, ended, record) VALUES (?, ?, 0, ?)",
                      {job.record.job().job_id(), key, BlobOf(job.record)}));
    job.number = database_.inserted_id();
    ABSL_RETURN_IF_ERROR(database_.Run("INSERT INTO plans VALUES (?, ?, ?)",
                                       {job.number, BlobOf(spec), BlobOf(plan)}));
    return WriteStateEvent(job);
  });
}

absl::Status JobStore::SaveState(StoredJob& job, const v1::AttemptRecord* attempt) {
  return TransactDurably([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(WriteRecord(job, attempt));
    ABSL_RETURN_IF_ERROR(database_.Run("DELETE FROM exits WHERE job = ?", {job.number}));
    return WriteStateEvent(job);
  });
}

absl::Status JobStore::Save(const StoredJob& job, const v1::AttemptRecord* attempt) {
  return database_.Transact([&] { return WriteRecord(job, attempt); });
}

absl::Status JobStore::SaveExit(const StoredJob& job, int rank, const v1::RankExit& exit) {
  return database_.Run("INSERT OR REPLACE INTO exits VALUES (?, ?, ?)",
                       {job.number, int64_t{rank}, BlobOf(exit)});
}

absl::Status JobStore::SavePlan(const StoredJob& job, const v1::Plan& plan) {
  return database_.Transact([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(WriteRecord(job, nullptr));
    return database_.Run("UPDATE plans SET plan = ? WHERE job = ?", {BlobOf(plan), job.number});
  });
}

absl::Status JobStore::SaveLoads(const StoredJob& job, const v1::ExpertLoads& loads) {
  return database_.Run("INSERT OR REPLACE INTO loads VALUES (?, ?)", {job.number, BlobOf(loads)});
}

absl::Status JobStore::Append(StoredJob& job, const v1::Event& event,
                              const std::optional<ReportId>& report) {
  return database_.Transact([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(WriteEvent(job, event, report));
    if (database_.rows_changed() == 0 || !Advance(event, job.record)) return absl::OkStatus();
    return WriteRecord(job, nullptr);
  });
}

absl::Status JobStore::AppendLog(StoredJob& job, v1::Event line,
                                 const std::optional<ReportId>& report, int64_t max_bytes) {
  if (job.record.log_is_full()) return absl::OkStatus();
  const int64_t total = job.record.log_bytes() + std::ssize(line.log().text()) + 1;
  if (total > max_bytes) {
    line = LogEvent(absl::StrFormat(
        "Later lines are dropped: the log has reached the coordinator's --max-log-size of %s. "
        "For another job, raise that or --log-interval.",
        FormatBytes(max_bytes)));
  }
  return database_.Transact([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(WriteEvent(job, std::move(line), report));
    // This is a resent line, which has been counted already.
    if (database_.rows_changed() == 0) return absl::OkStatus();
    if (total > max_bytes) {
      job.record.set_log_is_full(true);
    } else {
      job.record.set_log_bytes(total);
    }
    return WriteRecord(job, nullptr);
  });
}

absl::Status JobStore::PruneSome(absl::Time time) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<StoredJob> old,
                        SelectJobs("ended > 0 AND ended < ? LIMIT 1", {absl::ToUnixSeconds(time)}));
  if (old.empty()) return absl::OkStatus();
  const int64_t number = old.front().number;
  return database_.Transact([&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(database_.Run(
        "DELETE FROM events WHERE cursor IN (SELECT cursor FROM events WHERE job = ? LIMIT ?)",
        {number, kEventsPerPruning}));
    if (database_.rows_changed() == kEventsPerPruning) return absl::OkStatus();
    for (const char* table : {"loads", "attempts", "plans"}) {
      ABSL_RETURN_IF_ERROR(
          database_.Run(absl::StrCat("DELETE FROM ", table, " WHERE job = ?"), {number}));
    }
    return database_.Run("DELETE FROM jobs WHERE number = ?", {number});
  });
}

absl::Status JobStore::WriteRecord(const StoredJob& job, const v1::AttemptRecord* attempt) {
  const v1::Job& status = job.record.job();
  ABSL_RETURN_IF_ERROR(
      database_.Run("UPDATE jobs SET ended = ?, record = ? WHERE number = ?",
                    {HasEnded(status.state()) ? absl::ToUnixSeconds(absl::Now()) : int64_t{0},
                     BlobOf(job.record), job.number}));
  if (attempt == nullptr) return absl::OkStatus();
  return database_.Run("INSERT OR REPLACE INTO attempts VALUES (?, ?, ?)",
                       {job.number, int64_t{status.attempt()}, BlobOf(*attempt)});
}

absl::Status JobStore::WriteEvent(StoredJob& job, v1::Event event,
                                  const std::optional<ReportId>& report) {
  event.set_attempt(job.record.job().attempt());
  using Value = Database::Value;
  ABSL_RETURN_IF_ERROR(database_.Run(
      "INSERT OR IGNORE INTO events (job, worker_id, sequence, event) VALUES (?, ?, ?, ?)",
      {job.number, report ? Value(report->worker_id) : Value(nullptr),
       report ? Value(report->sequence) : Value(nullptr), BlobOf(event)}));
  if (database_.rows_changed() > 0) job.last_cursor = database_.inserted_id();
  return absl::OkStatus();
}

absl::Status JobStore::WriteStateEvent(StoredJob& job) {
  v1::Event event;
  *event.mutable_state() = job.record.job();
  return WriteEvent(job, std::move(event), std::nullopt);
}

absl::StatusOr<std::vector<StoredJob>> JobStore::SelectJobs(
    const std::string& condition, std::initializer_list<Database::Value> values) {
  std::vector<StoredJob> jobs;
  ABSL_RETURN_IF_ERROR(
      database_.Run("SELECT number, record, (SELECT max(cursor) FROM events WHERE job = number) "
                    "FROM jobs WHERE " +
                        condition,
                    values, [&](const Row& row) {
                      jobs.push_back({.number = row.Integer(0), .last_cursor = row.Integer(2)});
                      return Parse(row.Bytes(1), jobs.back().record);
                    }));
  for (StoredJob& stored : jobs) {
    // The releases that stored no device had only the CPU.
    v1::Job& job = *stored.record.mutable_job();
    if (job.attempt() > 0 && job.device().empty()) job.set_device(kCpuDevice);
  }
  return jobs;
}

absl::StatusOr<StoredJob> JobStore::Find(const std::string& job_id) {
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, SelectJobs("id = ?", {job_id}));
  if (!jobs.empty()) return std::move(jobs.front());
  return absl::NotFoundError(
      absl::StrFormat("There is no job %s. `ballast jobs` lists the ids.", Quoted(job_id)));
}

absl::StatusOr<StoredJob> JobStore::FindByKey(const std::string& idempotency_key) {
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs,
                        SelectJobs("idempotency_key = ?", {idempotency_key}));
  if (!jobs.empty()) return std::move(jobs.front());
  return absl::NotFoundError("No job has that key.");
}

absl::StatusOr<std::vector<StoredJob>> JobStore::LiveJobs() { return SelectJobs("ended = 0", {}); }

absl::StatusOr<std::vector<StoredJob>> JobStore::JobsBefore(int64_t number, int limit) {
  return SelectJobs("number < ? ORDER BY number DESC LIMIT ?", {number, int64_t{limit}});
}

template <typename Message>
absl::StatusOr<Message> JobStore::SelectOne(const std::string& sql,
                                            std::initializer_list<Database::Value> values) {
  Message message;
  ABSL_RETURN_IF_ERROR(
      database_.Run(sql, values, [&](const Row& row) { return Parse(row.Bytes(0), message); }));
  return message;
}

absl::StatusOr<v1::JobSpec> JobStore::Spec(const StoredJob& job) {
  return SelectOne<v1::JobSpec>("SELECT spec FROM plans WHERE job = ?", {job.number});
}

absl::StatusOr<v1::Plan> JobStore::Plan(const StoredJob& job) {
  return SelectOne<v1::Plan>("SELECT plan FROM plans WHERE job = ?", {job.number});
}

absl::StatusOr<v1::ExpertLoads> JobStore::Loads(const StoredJob& job) {
  ABSL_ASSIGN_OR_RETURN(
      v1::ExpertLoads loads,
      SelectOne<v1::ExpertLoads>("SELECT loads FROM loads WHERE job = ?", {job.number}));
  // Release 0.1.0 stored how many experts were dead and gave those a load of 0, but not their ids.
  for (v1::ExpertLoads::Layer& layer : *loads.mutable_layers()) {
    for (int expert = 0; expert < layer.tokens_size(); ++expert) {
      if (layer.dead_experts_size() >= layer.balance().dead_experts()) break;
      if (layer.tokens(expert) == 0) layer.add_dead_experts(expert);
    }
  }
  return loads;
}

absl::StatusOr<v1::AttemptRecord> JobStore::Attempt(const StoredJob& job) {
  ABSL_ASSIGN_OR_RETURN(
      v1::AttemptRecord attempt,
      SelectOne<v1::AttemptRecord>("SELECT record FROM attempts WHERE job = ? AND attempt = ?",
                                   {job.number, int64_t{job.record.job().attempt()}}));
  ABSL_RETURN_IF_ERROR(database_.Run(
      "SELECT rank, exit FROM exits WHERE job = ? AND rank BETWEEN 0 AND ?",
      {job.number, int64_t{attempt.ranks_size() - 1}}, [&attempt](const Row& row) {
        return Parse(row.Bytes(1),
                     *attempt.mutable_ranks(static_cast<int>(row.Integer(0)))->mutable_exit());
      }));
  return attempt;
}

absl::StatusOr<std::vector<v1::Event>> JobStore::EventsAfter(const StoredJob& job, int64_t cursor,
                                                             int limit) {
  std::vector<v1::Event> events;
  ABSL_RETURN_IF_ERROR(database_.Run(
      "SELECT cursor, event FROM events WHERE job = ? AND cursor > ? ORDER BY cursor LIMIT ?",
      {job.number, cursor, int64_t{limit}}, [&](const Row& row) -> absl::Status {
        ABSL_RETURN_IF_ERROR(Parse(row.Bytes(1), events.emplace_back()));
        events.back().set_cursor(row.Integer(0));
        return absl::OkStatus();
      }));
  return events;
}

}  // namespace ballast::server
