// The methods of `Coordinator` that serve the API.
#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/service/logging.h"
#include "common/text.h"
#include "google/protobuf/util/message_differencer.h"
#include "google/protobuf/util/time_util.h"
#include "protocol/job_state.h"

namespace ballast::server {
namespace {

constexpr int kMaxPageSize = 1000;
constexpr int kEventsPerRead = 256;
constexpr absl::Duration kCancelTimeout = absl::Seconds(5);

v1::JobRecord NewRecord(const features::Resolution& resolution) {
  const v1::JobSpec& spec = resolution.spec;
  v1::JobRecord record;
  RecordResourceRequest(resolution.plan, record);
  record.set_knows_semantics(true);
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
  job.set_priority(spec.priority());
  job.set_device(spec.device());
  job.set_train_iters(spec.args().train_iters());
  *job.mutable_submit_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return record;
}

}  // namespace

Coordinator::Coordinator(JobStore store, const Options& options, CoordinatorMetrics& metrics)
    : options_(options), metrics_(metrics), store_(std::move(store)), pool_(options.release) {}

absl::StatusOr<v1::Job> Coordinator::Submit(const v1::SubmitJobRequest& request,
                                            const features::Resolution& resolution) {
  const absl::MutexLock lock(mutex_);
  const std::string& key = request.idempotency_key();
  if (!key.empty()) {
    const absl::StatusOr<StoredJob> earlier = store_.FindByKey(key);
    if (earlier.ok()) {
      ABSL_ASSIGN_OR_RETURN(const v1::JobSpec spec, store_.Spec(*earlier));
      if (google::protobuf::util::MessageDifferencer::Equals(spec, request.spec())) {
        return WithWaitingReason(*earlier);
      }
      return absl::AlreadyExistsError(
          absl::StrFormat("The idempotency key %s belongs to job %s, which differs. Use a new key.",
                          Quoted(key), earlier->record.job().job_id()));
    }
    if (!absl::IsNotFound(earlier.status())) return earlier.status();
  }

  StoredJob stored{.number = std::numeric_limits<int64_t>::max(), .record = NewRecord(resolution)};
  ABSL_RETURN_IF_ERROR(CheckAdmissible(stored.record));
  *stored.record.mutable_job() = WithWaitingReason(stored);
  ABSL_RETURN_IF_ERROR(store_.Add(stored, request.spec(), resolution.plan, key));
  v1::Job job = AddLiveJob(std::move(stored)).job();
  Log(LogLevel::kInfo, {job.job_id()},
      absl::StrFormat("Accepted %s from %s.", Quoted(job.name()), Quoted(job.user())));
  Schedule();
  return job;
}

absl::StatusOr<v1::Job> Coordinator::Get(const v1::GetJobRequest& request) {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(request.job_id()));
  v1::Job job = WithWaitingReason(stored);
  if (const auto live = live_.find(job.job_id());
      live != live_.end() && live->second.attempt && job.has_slowest_rank()) {
    const auto& ranks = live->second.attempt->ranks();
    // A worker is forgotten once it is lost, and then its ranks have ended.
    if (const int rank = job.slowest_rank().rank();
        rank >= 0 && rank < ranks.size() && !ranks[rank].has_exit()) {
      job.mutable_slowest_rank()->set_worker(pool_.Label(ranks[rank].worker_id()));
    }
  }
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
  for (const StoredJob& stored : jobs) *response.add_jobs() = WithWaitingReason(stored);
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
      ApplyOutcome(live, {v1::JOB_STATE_CANCELLED, "Cancelled while it was queued."});
      Schedule();
    }
  }
  AwaitEvent(job_id, std::numeric_limits<int64_t>::max(), kCancelTimeout);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  return stored.record.job();
}

absl::StatusOr<Coordinator::JobDetails> Coordinator::Describe(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  JobDetails details{.job = WithWaitingReason(stored), .facts = stored.record.facts()};
  ABSL_ASSIGN_OR_RETURN(*details.job.mutable_plan(), store_.Plan(stored));
  details.spec = SpecOf(stored);
  ABSL_ASSIGN_OR_RETURN(details.loads, store_.Loads(stored));
  return details;
}

std::vector<v1::Worker> Coordinator::Workers() {
  const absl::MutexLock lock(mutex_);
  return pool_.List();
}

absl::StatusOr<Coordinator::EventPage> Coordinator::Events(const std::string& job_id,
                                                           int64_t cursor, absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  if (!AwaitEvent(job_id, cursor, timeout)) return EventPage{};
  ABSL_ASSIGN_OR_RETURN(const StoredJob stored, store_.Find(job_id));
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Event> events,
                        store_.EventsAfter(stored, cursor, kEventsPerRead));
  return EventPage{std::move(events), HasEnded(stored.record.job().state())};
}

// This uses a condition variable for each job, because `Mutex::Await` would evaluate every
// watcher's condition at every heartbeat.
bool Coordinator::AwaitEvent(const std::string& job_id, int64_t cursor, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  for (bool timed_out = timeout <= absl::ZeroDuration();;) {
    const auto found = live_.find(job_id);
    if (found == live_.end() || found->second.stored.last_cursor > cursor) return true;
    if (timed_out) return false;
    const std::shared_ptr<absl::CondVar> event_added = found->second.event_added;
    timed_out = event_added->WaitWithDeadline(&mutex_, deadline);
  }
}

absl::Status Coordinator::CheckAdmissible(const v1::JobRecord& record) const {
  // This compares paths as text. A clash through a symbolic link, or with another coordinator's
  // job, is caught by the lock that a job takes in the folder itself.
  if (const auto taken = save_folders_.find(record.save_folder()); taken != save_folders_.end()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("Job %s saves in %s too. Cancel that job, or give --save another folder.",
                        taken->second, Quoted(record.save_folder())));
  }
  if (CountQueued() < options_.max_queued_jobs) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "The queue is full: it holds %s, and the coordinator's --max-queued-jobs is %d. Submit the "
      "job later, cancel others, or raise that limit.",
      Plural(CountQueued(), "job"), options_.max_queued_jobs));
}

void Coordinator::OrExit(const absl::Status& status) {
  if (status.ok()) return;
  Log(LogLevel::kError, {},
      absl::StrCat(status.message(), " Stopping; jobs go on, and a restart takes them up again."));
  std::_Exit(1);
}

}  // namespace ballast::server
