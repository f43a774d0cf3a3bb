// The methods of `Coordinator` that queue jobs, schedule them and end them.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/service/logging.h"
#include "common/text.h"
#include "features/rules/gpu_notes.h"
#include "plan/semantics.h"
#include "protocol/job_state.h"
#include "protocol/log_line.h"
#include "server/coordinator/coordinator.h"

namespace ballast::server {
namespace {

constexpr const char* kWaitsForPreflight = "Waits for a worker to check its files.";
// The backoff is reset by an attempt that lasts this long, or that saves a checkpoint.
constexpr auto kHealthyAttempt = std::chrono::minutes(10);

// The sentences that follow a message about insufficient capacity, if some workers are
// unschedulable because of their version. Otherwise it returns "".
std::string DescribeOtherVersions(const WorkerPool::Snapshot& snapshot,
                                  const std::string& release) {
  if (snapshot.other_workers == 0) return "";
  const bool one = snapshot.other_workers == 1;
  return absl::StrFormat(
      " The coordinator has version %s, and gives no work to %s of version %s%s. Restart %s with "
      "the coordinator's version and --revision.",
      Quoted(release), Plural(snapshot.other_workers, "worker"),
      Quoted(*snapshot.other_versions.begin()),
      snapshot.other_versions.size() > 1 ? " and others" : "", one ? "it" : "them");
}

// The log line for a job that names no device, and runs on the CPU because it does not fit the
// GPUs.
std::string WhyNotOnGpus(const ResourceRequest& request, const Capacity& gpus) {
  const int64_t available = gpus.MaxBytesPerRank(request.ranks);
  std::string cause = absl::StrFormat("a rank would need %s of host memory beside its GPU",
                                      FormatBytes(request.host_bytes_beside_gpu));
  if (gpus.slots() < request.ranks) {
    cause =
        absl::StrFormat("it needs %d GPUs, and the workers have %d", request.ranks, gpus.slots());
  } else if (available < request.gpu_bytes) {
    cause = absl::StrFormat("a rank needs %s, and would have a GPU of %s",
                            FormatBytes(request.gpu_bytes), FormatBytes(available));
  }
  return absl::StrCat("The job runs on the CPU: ", cause, ". With --device cuda it would wait.");
}

}  // namespace

absl::Status Coordinator::Restore() {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, store_.LiveJobs());
  for (StoredJob& stored : jobs) {
    LiveJob& live = AddLiveJob(std::move(stored));
    features::Resolution now = features::Resolve(SpecOf(live.stored), live.stored.record.facts());
    if (live.job().state() != v1::JOB_STATE_RUNNING) {
      Replan(live, now);
      continue;
    }
    live.next_plan = std::make_unique<features::Resolution>(std::move(now));
    ABSL_ASSIGN_OR_RETURN(const v1::AttemptRecord attempt, store_.Attempt(live.stored));
    for (const v1::AttemptRecord::Rank& rank : attempt.ranks()) {
      live.has_failed_rank = live.has_failed_rank || HasFailed(rank);
      if (rank.has_exit()) continue;
      ++live.running_ranks;
      pool_.TakeSlot(rank.worker_id(), HostBytesPerRank(live.stored.record));
    }
    live.attempt = attempt;
    running_.insert(&live);
    metrics_.JobStarted(live.job());
  }
  return absl::OkStatus();
}

Coordinator::LiveJob& Coordinator::AddLiveJob(StoredJob stored) {
  LiveJob& live = live_[stored.record.job().job_id()];
  live.stored = std::move(stored);
  if (live.job().state() == v1::JOB_STATE_QUEUED) Enqueue(live);
  const v1::JobRecord& record = live.stored.record;
  if (!record.files_checked()) awaiting_preflight_.emplace(live.position(), &live);
  if (!record.save_folder().empty()) {
    save_folders_.emplace(record.save_folder(), live.job().job_id());
  }
  return live;
}

v1::JobSpec Coordinator::SpecOf(const StoredJob& stored) {
  v1::JobSpec spec = OrExit(store_.Spec(stored));
  if (!stored.record.knows_semantics())
    spec.mutable_args()->set_semantics_version(plan::kFirstSemantics);
  return spec;
}

void Coordinator::Enqueue(LiveJob& live) {
  live.holds_place = true;
  queue_.Put({live.position(), live.job().job_id(), ResourceRequestOf(live.stored.record)});
}

// An older release may have made the plan, and this one's trainers expect this one's patches. A
// running attempt keeps its plan, since its workers keep their version.
void Coordinator::Replan(LiveJob& live, const features::Resolution& now) {
  if (!now.valid) {
    ApplyOutcome(live, {v1::JOB_STATE_FAILED,
                        absl::StrFormat("The job was accepted by another version, and version %s "
                                        "refuses it. %s",
                                        Quoted(options_.release), now.Errors())});
    return;
  }
  // An older release kept `device: cpu` only in the spec.
  if (live.job().device().empty() && now.spec.has_device()) {
    live.stored.record.mutable_job()->set_device(now.spec.device());
    OrExit(store_.Save(live.stored, nullptr));
    Enqueue(live);
  }
  if (now.plan.SerializeAsString() == OrExit(store_.Plan(live.stored)).SerializeAsString()) return;
  RecordResourceRequest(now.plan, live.stored.record);
  OrExit(store_.SavePlan(live.stored, now.plan));
  Enqueue(live);
}

const JobQueue::Entry* Coordinator::QueueHead() {
  const WorkerPool::Snapshot& snapshot = pool_.snapshot();
  return queue_.Head(snapshot.total, snapshot.pool_version);
}

// A queued job's reason depends on every other job, so it is computed on demand and not kept
// current.
v1::Job Coordinator::WithWaitingReason(const StoredJob& stored) {
  v1::Job job = stored.record.job();
  if (job.state() != v1::JOB_STATE_QUEUED) return job;
  const std::string waiting = WaitingReason(stored);
  job.set_reason(job.attempt() > 0 ? absl::StrCat(job.reason(), " ", waiting) : waiting);
  return job;
}

std::string Coordinator::WaitingReason(const StoredJob& stored) {
  const v1::Job& job = stored.record.job();
  if (const auto live = live_.find(job.job_id());
      live != live_.end() && live->second.backoff_until) {
    const std::chrono::duration<double> left = *live->second.backoff_until - Clock::now();
    return absl::StrFormat("Backs off for %.1f s more.", std::max(0.0, left.count()));
  }
  const WorkerPool::Snapshot& snapshot = pool_.snapshot();
  const std::string others = DescribeOtherVersions(snapshot, options_.release);
  const ResourceRequest request = ChooseDevice(ResourceRequestOf(stored.record), snapshot.total);
  const Capacity& total = snapshot.total.For(request);
  // Workers of other versions may have no GPUs, so a GPU job is told that it lacks GPUs instead.
  if (total.slots() < request.ranks && !others.empty() && request.device == Device::kCpu) {
    return absl::StrFormat(
        "Waits for workers of the right version: it needs %s, and they have %d.%s",
        Plural(request.ranks, "slot"), total.slots(), others);
  }
  if (total.slots() >= request.ranks && !total.HasMemoryFor(request)) {
    if (!stored.record.files_checked()) return kWaitsForPreflight;
    return MemoryShortfall(live_.at(job.job_id())) + others;
  }
  if (const std::string missing =
          ExplainInsufficientCapacity(request, total, snapshot.free.For(request));
      !missing.empty()) {
    return missing + others;
  }
  const JobQueue::Entry* ahead = JobAhead({job.priority(), stored.number}, request);
  // The job fits and no job is ahead of it, so only its preflight check can be holding it back.
  return ahead == nullptr ? kWaitsForPreflight
                          : absl::StrCat("Waits behind job ", ahead->job_id, ".");
}

const JobQueue::Entry* Coordinator::JobAhead(const QueuePosition& position,
                                             const ResourceRequest& request) {
  const WorkerPool::Snapshot& snapshot = pool_.snapshot();
  const JobQueue::Entry* head = QueueHead();
  if (head != nullptr && ChooseDevice(head->request, snapshot.total).device == Device::kCuda &&
      request.device == Device::kCpu && snapshot.free.cpu_workers.CanFit(request)) {
    head = queue_.HeadForCpuWorkers(snapshot.total, snapshot.pool_version);
  }
  return head != nullptr && head->position < position ? head : nullptr;
}

void Coordinator::Schedule() {
  if (CountQueued() == 0 || pool_.snapshot().workers.empty()) return;
  RequestFacts();
  while (const JobQueue::Entry* head = QueueHead()) {
    const WorkerPool::Snapshot& snapshot = pool_.snapshot();
    const ResourceRequest request = ChooseDevice(head->request, snapshot.total);
    if (TryToStart(*head, snapshot.free.For(request))) continue;
    if (request.device == Device::kCpu) return;
    const JobQueue::Entry* next = queue_.HeadForCpuWorkers(snapshot.total, snapshot.pool_version);
    if (next == nullptr || !TryToStart(*next, snapshot.free.cpu_workers)) return;
  }
}

bool Coordinator::TryToStart(const JobQueue::Entry& entry, const Capacity& capacity) {
  LiveJob& live = live_.at(entry.job_id);
  const WorkerPool::Snapshot& snapshot = pool_.snapshot();
  const ResourceRequest request = ChooseDevice(entry.request, snapshot.total);
  if (!live.stored.record.files_checked() || live.backoff_until || !capacity.CanFit(request))
    return false;
  if (entry.request.device == Device::kAny && request.device == Device::kCpu &&
      snapshot.total.gpus.slots() > 0) {
    AppendEvent(live, LogEvent(WhyNotOnGpus(request, snapshot.total.gpus)));
  }
  // A job that named its device got these notes when it was validated.
  if (entry.request.device == Device::kAny && request.device == Device::kCuda) {
    for (const v1::Diagnostic& note : features::GpuNotes(OrExit(store_.Plan(live.stored)).args()))
      AppendEvent(live, LogEvent(note.message()));
  }
  const std::vector<int> chosen = PlaceGang(request, snapshot.nodes);
  std::vector<const v1::Worker*> workers;
  workers.reserve(chosen.size());
  for (const int index : chosen) workers.push_back(snapshot.workers[index]);
  StartAttempt(live, request.device, workers);
  return true;
}

void Coordinator::AppendEvent(LiveJob& live, const v1::Event& event,
                              const std::optional<ReportId>& report) {
  OrExit(event.has_log() ? store_.AppendLog(live.stored, event, report, options_.max_log_bytes)
                         : store_.Append(live.stored, event, report));
  live.event_added->SignalAll();
}

void Coordinator::ApplyOutcome(LiveJob& live, const Outcome& outcome) {
  v1::Job& job = *live.stored.record.mutable_job();
  job.set_state(outcome.state);
  job.set_reason(outcome.reason);
  if (outcome.spends_restart) {
    v1::JobRecord& record = live.stored.record;
    const int earlier =
        Clock::now() - live.attempt_start > kHealthyAttempt ? 0 : record.failures_in_a_row();
    if (earlier > 0) {
      live.backoff_until = Clock::now() + absl::ToChronoMilliseconds(RestartBackoff(earlier));
      backing_off_.insert(&live);
    }
    record.set_failures_in_a_row(earlier + 1);
    job.set_restarts(job.restarts() + 1);
  }
  OrExit(store_.SaveState(live.stored, live.attempt ? &*live.attempt : nullptr));
  live.event_added->SignalAll();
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
    Enqueue(live);
    if (const auto now = std::move(live.next_plan)) Replan(live, *now);
    return;
  }
  queue_.Remove(live.position());
  save_folders_.erase(live.stored.record.save_folder());
  backing_off_.erase(&live);
  EndCheck(live);
  awaiting_preflight_.erase(live.position());
  live_.erase(live_.find(job.job_id()));
}

}  // namespace ballast::server
