#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/system/task_queue.h"
#include "common/version.h"
#include "features/memory_advice.h"
#include "features/resolve.h"
#include "server/coordinator/attempt.h"
#include "server/coordinator/metrics.h"
#include "server/coordinator/worker_pool.h"
#include "server/scheduler/job_queue.h"
#include "server/store/job_store.h"

namespace ballast::server {

// Manages every job from its submission to its end. It knows nothing of gRPC. Thread-safe.
//
// Every change is stored before any client or worker learns of it. If the store fails at any point
// other than a submission, the process exits. Workers keep the reports that it has not
// acknowledged, so the next start continues from there.
//
// Before a job can start, one worker runs its preflight check: it reads the job's files and replies
// with `Facts`, from which the final plan is resolved. Resolving a large model takes long, so that
// happens on other threads, and never under the lock.
class Coordinator {
 public:
  struct Options {
    std::chrono::duration<double> worker_timeout;
    absl::Duration job_retention = absl::InfiniteDuration();
    // Only workers of this version get new attempts and preflight checks.
    std::string release = std::string(Version());
    int64_t max_queued_jobs = std::numeric_limits<int64_t>::max();
    // The limit on each job's stored log text.
    int64_t max_log_bytes = std::numeric_limits<int64_t>::max();
  };

  Coordinator(JobStore store, const Options& options, CoordinatorMetrics& metrics);

  // Loads the store's queued and running jobs. Call it once, before anything else. A queued job
  // that this release finds invalid fails now, and a running one fails if it needs another attempt.
  absl::Status Restore();

  // These serve the API. `resolution` must be valid, and be that of `request.spec()`.
  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request,
                                 const features::Resolution& resolution);
  absl::StatusOr<v1::Job> Get(const v1::GetJobRequest& request);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);
  // Waits a few seconds for the job's ranks to save and stop.
  absl::StatusOr<v1::Job> Cancel(const v1::CancelJobRequest& request);
  std::vector<v1::Worker> Workers();

  struct JobDetails {
    v1::Job job;  // Its `plan` field is set.
    v1::JobSpec spec;
    v1::Facts facts;
    v1::ExpertLoads loads;  // Empty until rank 0 has sent one.
  };
  absl::StatusOr<JobDetails> Describe(const std::string& job_id);

  struct EventPage {
    std::vector<v1::Event> events;
    // If this is true and `events` is empty, no more events will come.
    bool job_ended = false;
  };
  // Returns the next events after `cursor`. If there are none yet, it waits for up to `timeout`.
  absl::StatusOr<EventPage> Events(const std::string& job_id, int64_t cursor,
                                   absl::Duration timeout);

  // These serve the workers' streams. `channel` must live from its `Attach` to its `Detach`.
  void Attach(const v1::Hello& hello, WorkerChannel& channel);
  void Receive(const std::string& worker_id, const WorkerChannel& channel,
               const v1::WorkerMessage& message);
  void Detach(const std::string& worker_id, const WorkerChannel& channel);

  // Times out silent workers, ends backoffs and prunes old jobs. Call it several times a second.
  void Tick();

  // Waits until the plans and the advice that are being worked out have been applied.
  void AwaitBackgroundWork();

 private:
  // A job that is queued or running.
  struct LiveJob {
    StoredJob stored;
    std::optional<v1::AttemptRecord> attempt;  // Set while the job runs.
    int running_ranks = 0;                     // Those of the attempt that have not ended.
    bool has_failed_rank = false;
    // The id of the worker that is running the job's preflight check, if any.
    std::string preflight_worker;
    Clock::time_point preflight_start;
    bool is_planning = false;  // Its facts have come, and are being resolved.
    bool holds_place = true;   // It is in `queue_`, unless it runs.
    // A memory limit, and the advice for a job that exceeds it, which is empty until it is found.
    std::pair<features::MemoryLimit, std::string> shortfall;
    // For a job that was running when the coordinator started: what this release makes of it.
    std::unique_ptr<features::Resolution> next_plan;
    std::optional<Clock::time_point> backoff_until;
    Clock::time_point attempt_start = Clock::now();
    // Each rank's latest phase, from its worker's heartbeats.
    std::map<int, std::string> last_phases;
    // Waiters hold a reference to this, because the job may end while they wait.
    std::shared_ptr<absl::CondVar> event_added = std::make_shared<absl::CondVar>();

    const v1::Job& job() const { return stored.record.job(); }
    QueuePosition position() const { return {job().priority(), stored.number}; }
    bool IsStopping() const { return stored.record.cancel_requested() || has_failed_rank; }
    v1::RankId RankId(int rank) const;
    // A cancelled job is asked to save and stop. Its ranks are killed instead if `force` is set or
    // one of them has failed.
    v1::CoordinatorMessage StopMessage(int rank, bool force) const;
  };

  // All private methods require `mutex_` to be held.

  // Helpers for the API, in `coordinator.cc`.
  absl::Status CheckAdmissible(const v1::JobRecord& record) const;
  // Waits until the job has an event after `cursor` or has ended. False if the time runs out.
  bool AwaitEvent(const std::string& job_id, int64_t cursor, absl::Duration timeout);

  // Queueing and scheduling, in `coordinator_queue.cc`.
  LiveJob& AddLiveJob(StoredJob stored);
  void Enqueue(LiveJob& live);
  int64_t CountQueued() const { return std::ssize(live_) - std::ssize(running_); }
  // The job's spec, with the meaning that its flags had when it was accepted.
  v1::JobSpec SpecOf(const StoredJob& stored);
  // Gives a queued job the plan of this release. If the job is now invalid it fails, and `live` is
  // destroyed.
  void Replan(LiveJob& live, const features::Resolution& now);
  const JobQueue::Entry* QueueHead();
  v1::Job WithWaitingReason(const StoredJob& stored);
  std::string WaitingReason(const StoredJob& stored);
  // Returns the job that must start before a job at `position` can, or null.
  const JobQueue::Entry* JobAhead(const QueuePosition& position, const ResourceRequest& request);
  // Requests the pending preflight checks, and starts every job that can start now.
  void Schedule();
  // Starts the job if it has passed its preflight check, is not in backoff, and fits `capacity`.
  bool TryToStart(const JobQueue::Entry& entry, const Capacity& capacity);
  void AppendEvent(LiveJob& live, const v1::Event& event,
                   const std::optional<ReportId>& report = {});
  // Gives a queued or running job its next state. If that is a final one, `live` is destroyed.
  void ApplyOutcome(LiveJob& live, const Outcome& outcome);

  // Preflight checks, and the plans and advice that follow from them, in `coordinator_checks.cc`.
  void RequestFacts();
  // Lets checked jobs pass those whose check is slow. Returns whether any has lost its place.
  bool PassSlowChecks(Clock::time_point now);
  void ForgetFactsRequests(const std::string& worker_id);
  void EndCheck(LiveJob& live);
  void ReceiveFacts(const std::string& worker_id, const v1::FactsReply& reply);
  void ApplyPlan(LiveJob& live, const v1::Facts& facts, const features::Resolution& resolution);
  // The most memory that each rank of the job could have if nothing else ran.
  features::MemoryLimit MemoryLimitFor(const LiveJob& live);
  // Why the job does not fit. The first call for a limit starts the search for advice.
  std::string MemoryShortfall(LiveJob& live);
  // Runs `work` without the lock, and then its result with the lock, if the job is still live.
  using Continuation = std::function<void(LiveJob&)>;
  void InBackground(size_t thread, const LiveJob& live, std::function<Continuation()> work);

  // Attempts and workers, in `coordinator_attempts.cc`.
  void StartAttempt(LiveJob& live, Device device, const std::vector<const v1::Worker*>& workers);
  LiveJob* RunningJobOf(const std::string& worker_id, const v1::RankId& id);
  void ApplyReport(const std::string& worker_id, const v1::RankReport& report);
  void SendAssignment(const LiveJob& live, const v1::Plan& plan, int rank) const;
  void SendRendezvous(const LiveJob& live, int rank) const;
  void StopRanks(const LiveJob& live, bool force = false) const;
  void EndRank(LiveJob& live, int rank, v1::RankExit exit);
  std::vector<v1::RankId> RanksOn(const std::string& worker_id) const;
  void LoseWorker(const std::string& worker_id, const std::string& what);

  // These log the error and exit the process if a call of the store has failed.
  static void OrExit(const absl::Status& status);
  template <typename Value>
  static Value OrExit(absl::StatusOr<Value> value) {
    OrExit(value.status());
    return *std::move(value);
  }

  const Options options_;
  CoordinatorMetrics& metrics_;

  absl::Mutex mutex_;  // It guards all of the members below.
  JobStore store_;
  WorkerPool pool_;
  std::map<std::string, LiveJob> live_;  // Queued and running jobs, by id.
  // Maps each --save folder to the id of the live job that uses it.
  std::map<std::string, std::string> save_folders_;
  JobQueue queue_;  // The queued jobs, except those whose preflight check is slow.
  // Queued jobs whose preflight check has not been sent to a worker.
  std::map<QueuePosition, LiveJob*> awaiting_preflight_;
  std::map<QueuePosition, LiveJob*> in_preflight_;  // Queued jobs whose preflight check is running.
  std::set<LiveJob*> backing_off_;
  std::set<LiveJob*> running_;
  std::optional<int64_t> pool_changes_in_metrics_;
  Clock::time_point last_tick_ = Clock::now();
  // The first thread looks for advice, which can take seconds, and the others resolve plans.
  static constexpr size_t kBackgroundThreads = 5;
  std::array<int, kBackgroundThreads> background_tasks_{};
  std::array<TaskQueue, kBackgroundThreads> background_;  // They stop before the rest is destroyed.
};

}  // namespace ballast::server
