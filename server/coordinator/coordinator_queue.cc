// How jobs enter the queue, wait in it and leave it.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/service/logging.h"
#include "common/text.h"
#include "protocol/job_state.h"
#include "protocol/log_line.h"
#include "server/coordinator/coordinator.h"

namespace ballast::server {
namespace {

constexpr const char* kWaitsForCheck = "Waits for a worker to check its files.";
// After an attempt this long, or one that saved, the back-off starts afresh.
constexpr auto kHealthyAttempt = std::chrono::minutes(10);

// The sentences to add to a lack of room; empty if no worker is left out for its version.
std::string OtherVersions(const WorkerPool::Supply& supply, const std::string& release) {
  if (supply.other_workers == 0) return "";
  const bool one = supply.other_workers == 1;
  return absl::StrFormat(
      " The coordinator has version %s, and gives no work to %s of version %s%s. Restart %s with "
      "the coordinator's version and --revision.",
      Quoted(release), Plural(supply.other_workers, "worker"),
      Quoted(*supply.other_versions.begin()), supply.other_versions.size() > 1 ? " and others" : "",
      one ? "it" : "them");
}

// For a job that names no device, and that the workers' GPUs cannot hold.
std::string WhyNotOnGpus(const Demand& demand, const Room& gpus) {
  const std::string cause =
      gpus.slots() < demand.ranks
          ? absl::StrFormat("it needs %d GPUs, and the workers have %d", demand.ranks, gpus.slots())
          : absl::StrFormat("a rank needs %s, and would have a GPU of %s",
                            FormatBytes(demand.bytes_per_rank),
                            FormatBytes(gpus.MostBytesPerRank(demand.ranks)));
  return absl::StrCat("The job runs on the CPU: ", cause, ". With --device cuda it would wait.");
}

}  // namespace

absl::Status Coordinator::Restore() {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(std::vector<StoredJob> jobs, store_.LiveJobs());
  for (StoredJob& stored : jobs) {
    LiveJob& live = Admit(std::move(stored));
    if (live.job().state() != v1::JOB_STATE_RUNNING) {
      Replan(live);
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const v1::AttemptRecord attempt, store_.Attempt(live.stored));
    for (const v1::AttemptRecord::Rank& rank : attempt.ranks()) {
      if (!rank.has_exit()) pool_.TakeSlot(rank.worker_id(), HostBytesPerRank(live.stored.record));
    }
    live.attempt = attempt;
    running_.insert(&live);
    metrics_.JobRuns(live.job());
  }
  return absl::OkStatus();
}

Coordinator::LiveJob& Coordinator::Admit(StoredJob stored) {
  LiveJob& live = live_[stored.record.job().job_id()];
  live.stored = std::move(stored);
  if (live.job().state() == v1::JOB_STATE_QUEUED) Enqueue(live);
  const v1::JobRecord& record = live.stored.record;
  if (!record.files_checked()) unasked_.emplace(live.place(), &live);
  if (!record.save_folder().empty())
    save_folders_.emplace(record.save_folder(), live.job().job_id());
  return live;
}

void Coordinator::Enqueue(const LiveJob& live) {
  queue_.Put({live.place(), live.job().job_id(), DemandOf(live.stored.record)});
}

// An older release may have made the plan, and this one's trainers expect this one's patches. A
// running attempt keeps its plan, since its workers keep their version.
void Coordinator::Replan(LiveJob& live) {
  const features::Resolution now =
      features::Resolve(OrExit(store_.Spec(live.stored)), live.stored.record.facts());
  if (!now.valid) {
    Conclude(live, {v1::JOB_STATE_FAILED,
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
  TakeDemand(now.plan, live.stored.record);
  OrExit(store_.SavePlan(live.stored, now.plan));
  Enqueue(live);
}

const JobQueue::Entry* Coordinator::QueueHead() {
  const WorkerPool::Supply& supply = pool_.supply();
  return queue_.Head(supply.idle, supply.roster);
}

// What a job waits for changes with every other job, so it is worked out when it is asked for.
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
      live != live_.end() && live->second.back_off_until) {
    const std::chrono::duration<double> left = *live->second.back_off_until - Clock::now();
    return absl::StrFormat("Backs off for %.1f s more.", std::max(0.0, left.count()));
  }
  const WorkerPool::Supply& supply = pool_.supply();
  const std::string others = OtherVersions(supply, options_.release);
  const Demand demand = Settle(DemandOf(stored.record), supply.idle);
  const Room& idle = supply.idle.For(demand);
  // The workers of other versions may have no GPU, so a lack of those is named as such.
  if (idle.slots() < demand.ranks && !others.empty() && demand.device == Device::kCpu) {
    return absl::StrFormat(
        "Waits for workers of the right version: it needs %s, and they have %d.%s",
        Plural(demand.ranks, "slot"), idle.slots(), others);
  }
  if (idle.slots() >= demand.ranks && !idle.Holds(demand)) {
    if (!stored.record.files_checked()) return kWaitsForCheck;
    return Shortfall(live_.at(job.job_id())) + others;
  }
  if (const std::string missing = MissingRoom(demand, idle, supply.free.For(demand));
      !missing.empty()) {
    return missing + others;
  }
  const JobQueue::Entry* ahead = JobAhead({job.priority(), stored.number}, demand);
  // Nothing else keeps the first job from free slots.
  return ahead == nullptr ? kWaitsForCheck : absl::StrCat("Waits behind job ", ahead->job_id, ".");
}

const JobQueue::Entry* Coordinator::JobAhead(const QueuePlace& place, const Demand& demand) {
  const WorkerPool::Supply& supply = pool_.supply();
  const JobQueue::Entry* head = QueueHead();
  if (head != nullptr && Settle(head->demand, supply.idle).device == Device::kCuda &&
      demand.device == Device::kCpu && supply.free.cpu_workers.Holds(demand)) {
    head = queue_.HeadForCpuWorkers(supply.idle, supply.roster);
  }
  return head != nullptr && head->place < place ? head : nullptr;
}

features::MemoryLimit Coordinator::LimitFor(const LiveJob& live) {
  const Rooms& idle = pool_.supply().idle;
  const Demand demand = Settle(DemandOf(live.stored.record), idle);
  return {idle.For(demand).MostBytesPerRank(demand.ranks), demand.device == Device::kCuda};
}

std::string Coordinator::Shortfall(LiveJob& live) {
  const features::MemoryLimit limit = LimitFor(live);
  if (live.shortfall.first != limit || live.shortfall.second.empty()) {
    const v1::Diagnostic advice = features::ExplainShortfall(OrExit(store_.Spec(live.stored)),
                                                             live.stored.record.facts(), limit);
    live.shortfall = {limit, advice.message()};
  }
  return live.shortfall.second;
}

void Coordinator::Advance() {
  if (pool_.supply().workers.empty()) return;
  RequestFacts();
  while (const JobQueue::Entry* head = QueueHead()) {
    const WorkerPool::Supply& supply = pool_.supply();
    const Demand demand = Settle(head->demand, supply.idle);
    if (TryToStart(*head, supply.free.For(demand))) continue;
    if (demand.device == Device::kCpu) return;
    const JobQueue::Entry* next = queue_.HeadForCpuWorkers(supply.idle, supply.roster);
    if (next == nullptr || !TryToStart(*next, supply.free.cpu_workers)) return;
  }
}

bool Coordinator::TryToStart(const JobQueue::Entry& entry, const Room& room) {
  LiveJob& live = live_.at(entry.job_id);
  if (!live.stored.record.files_checked() || live.back_off_until || !room.Holds(entry.demand)) {
    return false;
  }
  const WorkerPool::Supply& supply = pool_.supply();
  const Demand demand = Settle(entry.demand, supply.idle);
  if (entry.demand.device == Device::kEither && demand.device == Device::kCpu &&
      supply.idle.gpus.slots() > 0) {
    Append(live, LogEvent(WhyNotOnGpus(demand, supply.idle.gpus)));
  }
  const std::vector<int> chosen = PlaceGang(demand, supply.offers);
  std::vector<const v1::Worker*> workers;
  workers.reserve(chosen.size());
  for (const int index : chosen) workers.push_back(supply.workers[index]);
  StartAttempt(live, demand.device, workers);
  return true;
}

// Any worker will do, busy or not: a job learns of bad data without waiting for its turn.
void Coordinator::RequestFacts() {
  const std::vector<const v1::Worker*>& workers = pool_.supply().workers;
  for (const auto& [place, live] : std::exchange(unasked_, {})) {
    live->checking_worker = workers[next_checker_++ % workers.size()]->worker_id();
    asked_.emplace(place, live);
    v1::CoordinatorMessage message;
    message.mutable_facts()->set_job_id(live->job().job_id());
    *message.mutable_facts()->mutable_plan() = OrExit(store_.Plan(live->stored));
    pool_.Send(live->checking_worker, std::move(message));
  }
}

void Coordinator::ForgetFactsRequests(const std::string& worker_id) {
  for (auto next = asked_.begin(); next != asked_.end();) {
    const auto entry = next++;
    if (entry->second->checking_worker != worker_id) continue;
    entry->second->checking_worker.clear();
    unasked_.insert(asked_.extract(entry));
  }
}

void Coordinator::ApplyFacts(const std::string& worker_id, const v1::FactsReply& reply) {
  const auto found = live_.find(reply.job_id());
  // A worker of another version may answer what an earlier coordinator asked.
  if (found == live_.end() || found->second.checking_worker != worker_id) return;
  LiveJob& live = found->second;
  // The job may run on any of the workers, and more threads need more memory.
  v1::Facts facts = reply.facts();
  facts.set_threads(std::max(facts.threads(), pool_.supply().most_threads));
  const features::Resolution resolution =
      features::Resolve(OrExit(store_.Spec(live.stored)), facts);
  if (!resolution.valid || !resolution.plan.has_memory()) {
    Conclude(live,
             {v1::JOB_STATE_FAILED,
              resolution.valid ? "Its files do not say how large the model is. Give its flags."
                               : resolution.Errors()});
    return;
  }
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
    const bool about_files = std::ranges::any_of(diagnostic.flags(), [](const std::string& flag) {
      return flag == "data-path" || flag == "load" || flag == "no-load-optim" ||
             flag == "profile-save-path";
    });
    if (about_files) Append(live, LogEvent(diagnostic.message()));
  }
  asked_.erase(live.place());
  live.checking_worker.clear();
  live.stored.record.set_files_checked(true);
  TakeDemand(resolution.plan, live.stored.record);
  *live.stored.record.mutable_facts() = facts;
  OrExit(store_.SavePlan(live.stored, resolution.plan));
  Enqueue(live);

  // Whoever watches the job should not have to ask why it does not start, or what it risks.
  const features::MemoryLimit limit = LimitFor(live);
  const v1::MemoryEstimate& memory = resolution.plan.memory();
  if (limit.bytes == 0 || memory.worst_case_peak_bytes() <= limit.bytes) return;
  const std::string line = memory.peak_bytes() > limit.bytes
                               ? Shortfall(live)
                               : features::WarnOfWorstCase(memory, limit).message();
  Append(live, LogEvent(line));
}

void Coordinator::Append(LiveJob& live, const v1::Event& event,
                         const std::optional<ReportId>& report) {
  OrExit(event.has_log() ? store_.AppendLog(live.stored, event, report, options_.max_log_bytes)
                         : store_.Append(live.stored, event, report));
  live.news->SignalAll();
}

void Coordinator::Conclude(LiveJob& live, const Outcome& outcome) {
  v1::Job& job = *live.stored.record.mutable_job();
  job.set_state(outcome.state);
  job.set_reason(outcome.reason);
  if (outcome.spends_restart) {
    v1::JobRecord& record = live.stored.record;
    const int earlier =
        Clock::now() - live.attempt_start > kHealthyAttempt ? 0 : record.failures_in_a_row();
    if (earlier > 0) {
      live.back_off_until = Clock::now() + absl::ToChronoMilliseconds(BackOff(earlier));
      backing_off_.insert(&live);
    }
    record.set_failures_in_a_row(earlier + 1);
    job.set_restarts(job.restarts() + 1);
  }
  OrExit(store_.SaveState(live.stored, live.attempt ? &*live.attempt : nullptr));
  live.news->SignalAll();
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
    Replan(live);
    return;
  }
  queue_.Remove(live.place());
  save_folders_.erase(live.stored.record.save_folder());
  backing_off_.erase(&live);
  asked_.erase(live.place());
  unasked_.erase(live.place());
  live_.erase(live_.find(job.job_id()));
}

}  // namespace ballast::server
