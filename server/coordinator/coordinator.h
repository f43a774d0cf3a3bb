#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/version.h"
#include "features/memory_advice.h"
#include "features/resolve.h"
#include "server/coordinator/attempt.h"
#include "server/coordinator/metrics.h"
#include "server/coordinator/worker_pool.h"
#include "server/scheduler/job_queue.h"
#include "server/store/job_store.h"

namespace ballast::server {

// The life of every job, from its submission to its end. It knows nothing of gRPC. Thread-safe.
//
// Whatever changes is stored before anyone hears of it. If the store fails at any point but a
// submission, the process exits: workers keep what it did not acknowledge, and the next start
// carries on from there.
class Coordinator {
 public:
  struct Options {
    std::chrono::duration<double> worker_timeout;
    absl::Duration job_retention = absl::InfiniteDuration();
    // New attempts and requests for facts go only to workers of this version.
    std::string release = std::string(Version());
    int64_t max_queued_jobs = std::numeric_limits<int64_t>::max();
    int64_t max_log_bytes = std::numeric_limits<int64_t>::max();  // Of one job's log text.
  };

  Coordinator(JobStore store, const Options& options, CoordinatorMetrics& metrics);

  // Takes up the store's queued and running jobs. Call it once, first. A queued job that this
  // release finds invalid fails now, and a running one if it needs another attempt.
  absl::Status Restore();

  // For clients. `resolution` is the valid one of `request.spec()`.
  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request,
                                 const features::Resolution& resolution);
  absl::StatusOr<v1::Job> Get(const v1::GetJobRequest& request);
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request);
  // Waits a few seconds for the job's ranks to save and stop.
  absl::StatusOr<v1::Job> Cancel(const v1::CancelJobRequest& request);
  std::vector<v1::Worker> Workers();

  struct JobDetails {
    v1::Job job;  // With its plan.
    v1::JobSpec spec;
    v1::Facts facts;
    v1::ExpertLoads loads;  // Empty until rank 0 has sent one.
  };
  absl::StatusOr<JobDetails> Describe(const std::string& job_id);

  struct EventPage {
    std::vector<v1::Event> events;
    bool job_ended = false;  // With no events, nothing more will come.
  };
  // The next events after `cursor`. If there are none yet, it waits for up to `patience`.
  absl::StatusOr<EventPage> Events(const std::string& job_id, int64_t cursor,
                                   absl::Duration patience);

  // For workers' streams. `channel` must live from its `Attach` to its `Detach`.
  void Attach(const v1::Hello& hello, WorkerChannel& channel);
  void Receive(const std::string& worker_id, const WorkerChannel& channel,
               const v1::WorkerMessage& message);
  void Detach(const std::string& worker_id, const WorkerChannel& channel);

  // Gives up on silent workers, ends back-offs and prunes old jobs. Call it several times a second.
  void Tick();

 private:
  struct LiveJob {
    StoredJob stored;
    std::optional<v1::AttemptRecord> attempt;  // Set while the job runs.
    std::string checking_worker;               // Has been asked to read the job's files.
    // Why the job does not fit in that much memory. It takes some trials to find the remedy.
    std::pair<features::MemoryLimit, std::string> shortfall;
    std::optional<Clock::time_point> back_off_until;
    Clock::time_point attempt_start = Clock::now();
    std::map<int, std::string> last_phases;  // By rank, from its worker's heartbeats.
    // Signalled at each event. Those who wait share it, since the job may end meanwhile.
    std::shared_ptr<absl::CondVar> news = std::make_shared<absl::CondVar>();

    const v1::Job& job() const { return stored.record.job(); }
    QueuePlace place() const { return {job().priority(), stored.number}; }
    bool IsStopping() const { return stored.record.cancel_requested() || HasFailed(*attempt); }
    v1::RankId RankId(int rank) const;
    // A cancelled job may save, for as long as all its ranks are there.
    v1::CoordinatorMessage StopMessage(int rank, bool force) const;
  };

  // All of these need `mutex_`.

  // For clients; in `coordinator.cc`.
  absl::Status CheckAdmissible(const v1::JobRecord& record) const;
  // Waits until the job has an event after `cursor` or has ended. False if the time runs out.
  bool AwaitEvent(const std::string& job_id, int64_t cursor, absl::Duration patience);

  // The queue; in `coordinator_queue.cc`.
  LiveJob& Admit(StoredJob stored);
  void Enqueue(const LiveJob& live);
  // Makes a queued job's plan afresh, or fails the job, which is then gone.
  void Replan(LiveJob& live);
  const JobQueue::Entry* QueueHead();
  v1::Job WithWaitingReason(const StoredJob& stored);
  std::string WaitingReason(const StoredJob& stored);
  // The job that a queued one must let start first, or null.
  const JobQueue::Entry* JobAhead(const QueuePlace& place, const Demand& demand);
  // The most that the idle workers could give to each rank of the job.
  features::MemoryLimit LimitFor(const LiveJob& live);
  std::string Shortfall(LiveJob& live);
  void Advance();
  // Starts the job unless it is not ready, or `room` does not hold it.
  bool TryToStart(const JobQueue::Entry& entry, const Room& room);
  void RequestFacts();
  void ApplyFacts(const std::string& worker_id, const v1::FactsReply& reply);
  void ForgetFactsRequests(const std::string& worker_id);
  void Append(LiveJob& live, const v1::Event& event, const std::optional<ReportId>& report = {});
  // Moves a job on from the queue or from an attempt. One that has ended is gone afterwards.
  void Conclude(LiveJob& live, const Outcome& outcome);

  // Attempts and workers; in `coordinator_attempts.cc`.
  void StartAttempt(LiveJob& live, Device device, const std::vector<const v1::Worker*>& workers);
  LiveJob* RunningJobOf(const std::string& worker_id, const v1::RankId& id);
  void ApplyReport(const std::string& worker_id, const v1::RankReport& report);
  void SendAssignment(const LiveJob& live, const v1::Plan& plan, int rank) const;
  void SendRendezvous(const LiveJob& live, int rank) const;
  void StopRanks(const LiveJob& live, bool force = false) const;
  void EndRank(LiveJob& live, int rank, v1::RankExit exit);
  std::vector<v1::RankId> RanksOn(const std::string& worker_id) const;
  void LoseWorker(const std::string& worker_id, const std::string& what);

  static void OrExit(const absl::Status& status);
  template <typename Value>
  static Value OrExit(absl::StatusOr<Value> value) {
    OrExit(value.status());
    return *std::move(value);
  }

  const Options options_;
  CoordinatorMetrics& metrics_;

  absl::Mutex mutex_;  // Guards all below.
  JobStore store_;
  WorkerPool pool_;
  std::map<std::string, LiveJob> live_;              // Queued and running jobs, by id.
  std::map<std::string, std::string> save_folders_;  // The id of the live job that has each.
  JobQueue queue_;
  std::map<QueuePlace, LiveJob*> unasked_;  // Queued jobs whose files no worker is reading yet.
  std::map<QueuePlace, LiveJob*> asked_;    // Those whose files one is reading.
  std::set<LiveJob*> backing_off_;
  std::set<LiveJob*> running_;
  size_t next_checker_ = 0;
  std::optional<int64_t> pool_changes_in_metrics_;
  Clock::time_point last_tick_ = Clock::now();
};

}  // namespace ballast::server
