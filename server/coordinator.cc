// What clients ask of the coordinator, and the queue.
#include "server/coordinator.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/job_state.h"
#include "common/log_line.h"
#include "common/logging.h"
#include "common/text.h"
#include "features/memory_advice.h"
#include "google/protobuf/util/message_differencer.h"
#include "google/protobuf/util/time_util.h"

namespace ballast::server {
namespace {

constexpr int kMaxPageSize = 1000;
constexpr int kEventsPerRead = 256;
constexpr const char* kWaitsForCheck = "Waits for a worker to check its files.";
constexpr absl::Duration kCancelPatience = absl::Seconds(5);
// After an attempt this long, or one that saved, the back-off starts afresh.
constexpr auto kHealthyAttempt = std::chrono::minutes(10);

Demand DemandOf(const StoredJob& job) {
  return {job.record.job().world_size(), job.record.peak_bytes()};
}

v1::JobRecord NewRecord(const features::Resolution& resolution) {
  const v1::JobSpec& spec = resolution.spec;
  v1::JobRecord record;
  record.set_peak_bytes(resolution.plan.memory().peak_bytes());
  record.set_max_restarts(spec.max_restarts());
  record.set_threads(spec.threads_per_rank());
  record.set_progress_timeout(spec.progress_timeout());
  if (!spec.args().save().empty()) {
    record.set_save_folder(
        (std::filesystem::path(spec.args().save()) / "").lexically_normal().string());
  }
  v1::Job& job = *record.mutable_job();
  job.set_job_id("j" + RandomHex(6));
  job.set_name(spec.name());
  job.set_user(spec.user());
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_world_size(spec.world_size());
  job.set_priority(spec.priority());
  job.set_train_iters(spec.args().train_iters());
  *job.mutable_submit_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return record;
}

}  // namespace

Coordinator::Coordinator(JobStore store, const Options& options, CoordinatorMetrics& metrics)
    : worker_timeout_(options.worker_timeout),
      job_retention_(options.job_retention),
      metrics_(metrics),
      store_(std::move(store)) {}

absl::Status Coordinator::Restore() {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, store_.LiveJobs());
  for (StoredJob& stored : jobs) {
    LiveJob& live = Admit(std::move(stored));
    // An older release may have made the plan, and this one's trainers expect this one's patches.
    ABSL_ASSIGN_OR_RETURN(const v1::JobSpec spec, store_.Spec(live.stored));
    if (const features::Resolution now = features::Resolve(spec, live.stored.record.facts());
        now.valid) {
      ABSL_RETURN_IF_ERROR(store_.SavePlan(live.stored, now.plan));
    }
    if (live.job().state() != v1::JOB_STATE_RUNNING) continue;
    ABSL_ASSIGN_OR_RETURN(const v1::AttemptRecord attempt, store_.Attempt(live.stored));
    for (const v1::AttemptRecord::Rank& rank : attempt.ranks()) {
      if (!rank.has_exit()) pool_.TakeSlot(rank.worker_id(), live.stored.record.peak_bytes());
    }
    live.attempt = attempt;
    running_.insert(&live);
    metrics_.JobRuns(live.job());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> Coordinator::Submit(const v1::SubmitJobRequest& request,
                                            const features::Resolution& resolution) {
  const absl::MutexLock lock(mutex_);
  const std::string& key = request.idempotency_key();
  if (!key.empty()) {
    const absl::StatusOr<StoredJob> earlier = store_.FindByKey(key);
    if (earlier.ok()) {
      ABSL_ASSIGN_OR_RETURN(const v1::JobSpec spec, store_.Spec(*earlier));
      if (google::protobuf::util::MessageDifferencer::Equals(spec, request.spec())) {
        return WithWaitingReason(*earlier, pool_.Connected().offers);
      }
      return absl::AlreadyExistsError(
          absl::StrFormat("The idempotency key %s belongs to job %s, which differs. Use a new key.",
                          Quoted(key), earlier->record.job().job_id()));
    }
    if (!absl::IsNotFound(earlier.status())) return earlier.status();
  }

  StoredJob stored{.number = std::numeric_limits<int64_t>::max(), .record = NewRecord(resolution)};
  ABSL_RETURN_IF_ERROR(CheckSaveFolderIsFree(stored.record));
  *stored.record.mutable_job() = WithWaitingReason(stored, pool_.Connected().offers);
  ABSL_RETURN_IF_ERROR(store_.Add(stored, request.spec(), resolution.plan, key));
  v1::Job job = Admit(std::move(stored)).job();
  Log(LogLevel::kInfo, {job.job_id()},
      absl::StrFormat("Accepted %s from %s.", Quoted(job.name()), Quoted(job.user())));
  Advance();
  return job;
}

absl::StatusOr<v1::Job> Coordinator::Get(const v1::GetJobRequest& request) {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(request.job_id()));
  v1::Job job = WithWaitingReason(stored, pool_.Connected().offers);
  if (request.include_plan()) {
    ABSL_ASSIGN_OR_RETURN(*job.mutable_plan(), store_.Plan(stored));
    ABSL_ASSIGN_OR_RETURN(*job.mutable_spec(), store_.Spec(stored));
  }
  return job;
}

absl::StatusOr<v1::ListJobsResponse> Coordinator::List(const v1::ListJobsRequest& request) {
  int64_t before = std::numeric_limits<int64_t>::max();
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &before)) {
    return absl::InvalidArgumentError(
        "That page_token is not one of ours. Pass the previous page's next_page_token.");
  }
  const int size =
      request.page_size() > 0 ? std::min(request.page_size(), kMaxPageSize) : kMaxPageSize;
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, store_.JobsBefore(before, size + 1));
  v1::ListJobsResponse response;
  if (std::ssize(jobs) > size) {
    jobs.pop_back();
    response.set_next_page_token(absl::StrCat(jobs.back().number));
  }
  const std::vector<Offer> offers = pool_.Connected().offers;
  for (const StoredJob& stored : jobs) *response.add_jobs() = WithWaitingReason(stored, offers);
  return response;
}

absl::StatusOr<v1::Job> Coordinator::Cancel(const v1::CancelJobRequest& request) {
  const std::string& job_id = request.job_id();
  const absl::MutexLock lock(mutex_);
  if (const auto found = live_.find(job_id); found != live_.end()) {
    LiveJob& live = found->second;
    if (live.attempt) {
      live.stored.record.set_cancel_requested(true);
      live.stored.record.mutable_job()->set_reason("Cancelled; its ranks are stopping.");
      OrExit(store_.Save(live.stored, nullptr));
      StopRanks(live, request.force());
    } else {
      Conclude(live, {v1::JOB_STATE_CANCELLED, "Cancelled while it was queued."});
      Advance();
    }
  }
  const auto ended = [&] { return !live_.contains(job_id); };
  mutex_.AwaitWithTimeout(absl::Condition(&ended), kCancelPatience);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  return stored.record.job();
}

absl::StatusOr<Coordinator::JobDetails> Coordinator::Describe(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  JobDetails details{.job = WithWaitingReason(stored, pool_.Connected().offers),
                     .facts = stored.record.facts()};
  ABSL_ASSIGN_OR_RETURN(*details.job.mutable_plan(), store_.Plan(stored));
  ABSL_ASSIGN_OR_RETURN(details.spec, store_.Spec(stored));
  ABSL_ASSIGN_OR_RETURN(details.loads, store_.Loads(stored));
  return details;
}

std::vector<v1::Worker> Coordinator::Workers() {
  const absl::MutexLock lock(mutex_);
  return pool_.List();
}

absl::StatusOr<Coordinator::EventPage> Coordinator::Events(const std::string& job_id,
                                                           int64_t cursor,
                                                           absl::Duration patience) {
  const absl::MutexLock lock(mutex_);
  const auto has_news = [&] {
    const auto found = live_.find(job_id);
    return found == live_.end() || found->second.stored.last_cursor > cursor;
  };
  mutex_.AwaitWithTimeout(absl::Condition(&has_news), patience);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Event> events,
                        store_.EventsAfter(stored, cursor, kEventsPerRead));
  return EventPage{std::move(events), HasEnded(stored.record.job().state())};
}

// Links and other coordinators' jobs are left to the lock that a job takes in the folder itself.
absl::Status Coordinator::CheckSaveFolderIsFree(const v1::JobRecord& record) const {
  for (const auto& [id, live] : live_) {
    if (record.save_folder().empty() || live.stored.record.save_folder() != record.save_folder())
      continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("Job %s saves in %s too. Cancel that job, or give --save another folder.",
                        id, Quoted(record.save_folder())));
  }
  return absl::OkStatus();
}

Coordinator::LiveJob& Coordinator::Admit(StoredJob stored) {
  LiveJob& live = live_[stored.record.job().job_id()];
  live.stored = std::move(stored);
  if (live.job().state() == v1::JOB_STATE_QUEUED) queue_.emplace(live.place(), &live);
  if (!live.stored.record.files_checked()) unasked_.emplace(live.place(), &live);
  return live;
}

// What a job waits for changes with every other job, so it is worked out when it is asked for.
v1::Job Coordinator::WithWaitingReason(const StoredJob& stored, std::span<const Offer> offers) {
  v1::Job job = stored.record.job();
  if (job.state() != v1::JOB_STATE_QUEUED) return job;
  const std::string waiting = WaitingReason(stored, offers);
  job.set_reason(job.attempt() > 0 ? absl::StrCat(job.reason(), " ", waiting) : waiting);
  return job;
}

std::string Coordinator::WaitingReason(const StoredJob& stored, std::span<const Offer> offers) {
  const v1::Job& job = stored.record.job();
  const Demand demand = DemandOf(stored);
  const bool checked = stored.record.files_checked();
  if (const auto live = live_.find(job.job_id());
      live != live_.end() && live->second.back_off_until) {
    const std::chrono::duration<double> left = *live->second.back_off_until - Clock::now();
    return absl::StrFormat("Backs off for %.1f s more.", std::max(0.0, left.count()));
  }
  if (FitsWhenIdle({demand.ranks, 0}, offers) && !FitsWhenIdle(demand, offers)) {
    if (!checked) return kWaitsForCheck;
    return Shortfall(live_.at(job.job_id()), MostBytesPerRank(demand.ranks, offers));
  }
  if (std::string missing = MissingRoom(demand, offers); !missing.empty()) return missing;
  const auto head = std::ranges::find_if(queue_, [&](const auto& entry) {
    return FitsWhenIdle(DemandOf(entry.second->stored), offers);
  });
  if (head == queue_.end() || !(head->first < QueuePlace{job.priority(), stored.number})) {
    return kWaitsForCheck;  // Nothing else keeps the first job from free slots.
  }
  return absl::StrCat("Waits behind job ", head->second->job().job_id(), ".");
}

std::string Coordinator::Shortfall(LiveJob& live, int64_t bytes_per_rank) {
  if (live.shortfall.first != bytes_per_rank || live.shortfall.second.empty()) {
    const v1::Diagnostic advice = features::ExplainShortfall(
        OrExit(store_.Spec(live.stored)), live.stored.record.facts(), bytes_per_rank);
    live.shortfall = {bytes_per_rank, advice.message()};
  }
  return live.shortfall.second;
}

void Coordinator::Advance() {
  WorkerPool::Offers connected = pool_.Connected();
  if (connected.workers.empty()) return;
  RequestFacts(connected);
  for (auto next = queue_.begin(); next != queue_.end();) {
    LiveJob& live = *(next++)->second;
    const Demand demand = DemandOf(live.stored);
    if (!FitsWhenIdle(demand, connected.offers)) continue;
    const std::vector<int> chosen = PlaceGang(demand, connected.offers);
    if (chosen.empty() || !live.stored.record.files_checked() || live.back_off_until) return;
    std::vector<const v1::Worker*> workers;
    for (const int index : chosen) {
      workers.push_back(connected.workers[index]);
      --connected.offers[index].free.slots;
      connected.offers[index].free.bytes -= demand.bytes_per_rank;
    }
    StartAttempt(live, workers);
  }
}

// Any worker will do, busy or not: a job learns of bad data without waiting for its turn.
void Coordinator::RequestFacts(const WorkerPool::Offers& connected) {
  for (const auto& [place, live] : std::exchange(unasked_, {})) {
    live->checking_worker =
        connected.workers[next_checker_++ % connected.workers.size()]->worker_id();
    v1::CoordinatorMessage message;
    message.mutable_facts()->set_job_id(live->job().job_id());
    *message.mutable_facts()->mutable_plan() = OrExit(store_.Plan(live->stored));
    pool_.Send(live->checking_worker, std::move(message));
  }
}

void Coordinator::ApplyFacts(const v1::FactsReply& reply) {
  const auto found = live_.find(reply.job_id());
  if (found == live_.end() || found->second.stored.record.files_checked()) return;
  LiveJob& live = found->second;
  // The job may run on any of the workers, and more threads need more memory.
  const WorkerPool::Offers connected = pool_.Connected();
  v1::Facts facts = reply.facts();
  for (const v1::Worker* worker : connected.workers) {
    facts.set_threads(std::max(facts.threads(), worker->cores() / worker->slots()));
  }
  const features::Resolution resolution =
      features::Resolve(OrExit(store_.Spec(live.stored)), facts);
  if (!resolution.valid) {
    Conclude(live, {v1::JOB_STATE_FAILED, resolution.Errors()});
    return;
  }
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
    const bool about_files = std::ranges::any_of(diagnostic.flags(), [](const std::string& flag) {
      return flag == "data-path" || flag == "load" || flag == "no-load-optim";
    });
    if (about_files) OrExit(store_.Append(live.stored, LogEvent(diagnostic.message()), {}));
  }
  unasked_.erase(live.place());
  live.checking_worker.clear();
  live.stored.record.set_files_checked(true);
  live.stored.record.set_peak_bytes(resolution.plan.memory().peak_bytes());
  *live.stored.record.mutable_facts() = facts;
  OrExit(store_.SavePlan(live.stored, resolution.plan));

  // Whoever watches the job should not have to ask why it does not start, or what it risks.
  const int64_t limit = MostBytesPerRank(live.job().world_size(), connected.offers);
  const v1::MemoryEstimate& memory = resolution.plan.memory();
  if (limit == 0 || memory.worst_case_peak_bytes() <= limit) return;
  const std::string line = memory.peak_bytes() > limit
                               ? Shortfall(live, limit)
                               : features::WarnOfWorstCase(memory, limit).message();
  OrExit(store_.Append(live.stored, LogEvent(line), {}));
}

void Coordinator::Conclude(LiveJob& live, const Outcome& outcome) {
  v1::Job& job = *live.stored.record.mutable_job();
  job.set_state(outcome.state);
  job.set_reason(outcome.reason);
  if (outcome.spends_restart) {
    v1::JobRecord& record = live.stored.record;
    const int earlier =
        Clock::now() - live.attempt_start > kHealthyAttempt ? 0 : record.failures_in_a_row();
    if (earlier > 0)
      live.back_off_until = Clock::now() + absl::ToChronoMilliseconds(BackOff(earlier));
    record.set_failures_in_a_row(earlier + 1);
    job.set_restarts(job.restarts() + 1);
  }
  OrExit(store_.SaveState(live.stored, live.attempt ? &*live.attempt : nullptr));
  if (HasEnded(outcome.state) || outcome.spends_restart) metrics_.CountOutcome(outcome.state);
  const bool wanted =
      job.state() == v1::JOB_STATE_SUCCEEDED || job.state() == v1::JOB_STATE_CANCELLED;
  Log(wanted ? LogLevel::kInfo : LogLevel::kWarning, {job.job_id(), job.attempt()},
      absl::StrCat("Now ", StateWord(job.state()), ".", job.reason().empty() ? "" : " ",
                   job.reason()));

  live.attempt.reset();
  running_.erase(&live);
  metrics_.JobStopped(job.job_id());
  if (!HasEnded(outcome.state)) {
    queue_.emplace(live.place(), &live);
    return;
  }
  queue_.erase(live.place());
  unasked_.erase(live.place());
  live_.erase(live_.find(job.job_id()));
}

void Coordinator::OrExit(const absl::Status& status) {
  if (status.ok()) return;
  Log(LogLevel::kError, {},
      absl::StrCat(status.message(), " Stopping; jobs go on, and a restart takes them up again."));
  std::_Exit(1);
}

}  // namespace ballast::server
