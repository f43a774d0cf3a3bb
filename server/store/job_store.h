#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ballast/v1/job.pb.h"
#include "ballast/v1/store.pb.h"
#include "common/system/file_descriptor.h"
#include "server/store/sqlite.h"

namespace ballast::server {

struct StoredJob {
  int64_t number = 0;  // Rises with the time of submission.
  v1::JobRecord record;
  int64_t last_cursor = 0;  // Of its newest event.
};

// The worker's report that an event came in. A report that is sent twice is stored once.
struct ReportId {
  std::string worker_id;
  int64_t sequence = 0;
};

// Jobs, attempts and events in one SQLite file. Each call that writes is one transaction.
// Not thread-safe.
class JobStore {
 public:
  static constexpr int kSchemaVersion = 2;

  // Creates the store or brings its schema up to date. It refuses one that another process has
  // open, and leaves one of a newer schema untouched.
  static absl::StatusOr<JobStore> Open(const std::filesystem::path& folder);

  // Stores a job with its first state event, and syncs it to disk. Sets the number and the cursor.
  absl::Status Add(StoredJob& job, const v1::JobSpec& spec, const v1::Plan& plan,
                   const std::string& idempotency_key);

  // Stores the record, and with it a state event and the attempt as it now stands, if any.
  absl::Status SaveState(StoredJob& job, const v1::AttemptRecord* attempt);
  // The same without an event.
  absl::Status Save(const StoredJob& job, const v1::AttemptRecord* attempt);
  absl::Status SavePlan(const StoredJob& job, const v1::Plan& plan);
  // Replaces the job's earlier loads.
  absl::Status SaveLoads(const StoredJob& job, const v1::ExpertLoads& loads);

  // Appends an event of the current attempt. A step or a checkpoint also advances the job's record.
  absl::Status Append(StoredJob& job, v1::Event event, const std::optional<ReportId>& report);
  // The same for a log line. The one that would take the job's log text past `max_bytes` gives way
  // to a notice, and all after it are dropped.
  absl::Status AppendLog(StoredJob& job, v1::Event line, const std::optional<ReportId>& report,
                         int64_t max_bytes);

  // Removes part of a job that ended before `time`: little enough to hold nobody up.
  absl::Status PruneSome(absl::Time time);

  // NotFound if there is none.
  absl::StatusOr<StoredJob> Find(const std::string& job_id);
  absl::StatusOr<StoredJob> FindByKey(const std::string& idempotency_key);

  absl::StatusOr<std::vector<StoredJob>> LiveJobs();
  // Newest first.
  absl::StatusOr<std::vector<StoredJob>> JobsBefore(int64_t number, int limit);

  absl::StatusOr<v1::JobSpec> Spec(const StoredJob& job);
  absl::StatusOr<v1::Plan> Plan(const StoredJob& job);
  absl::StatusOr<v1::ExpertLoads> Loads(const StoredJob& job);
  absl::StatusOr<v1::AttemptRecord> Attempt(const StoredJob& job);
  absl::StatusOr<std::vector<v1::Event>> EventsAfter(const StoredJob& job, int64_t cursor,
                                                     int limit);

 private:
  JobStore(FileDescriptor lock, Database database);

  absl::Status Prepare(const std::filesystem::path& file);
  // A transaction that has reached the disk, not just the system, when it returns.
  absl::Status TransactDurably(const std::function<absl::Status()>& body);
  absl::Status WriteRecord(const StoredJob& job, const v1::AttemptRecord* attempt);
  absl::Status WriteEvent(StoredJob& job, v1::Event event, const std::optional<ReportId>& report);
  absl::Status WriteStateEvent(StoredJob& job);
  absl::StatusOr<std::vector<StoredJob>> SelectJobs(const std::string& condition,
                                                    std::initializer_list<Database::Value> values);
  template <typename Message>
  absl::StatusOr<Message> SelectOne(const std::string& sql,
                                    std::initializer_list<Database::Value> values);

  FileDescriptor lock_;
  Database database_;
};

}  // namespace ballast::server
