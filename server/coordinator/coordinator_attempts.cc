// The methods of `Coordinator` that handle workers and the attempts that run on them.
#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/service/logging.h"
#include "common/text.h"
#include "protocol/device.h"
#include "server/coordinator/coordinator.h"

namespace ballast::server {
namespace {

// A worker is lost after this many heartbeats in a row fail to come.
constexpr double kHeartbeatsPerTimeout = 5;

v1::CoordinatorMessage KillMessage(const v1::RankId& id) {
  v1::CoordinatorMessage message;
  *message.mutable_stop() = id;
  return message;
}

bool SameRank(const v1::RankId& a, const v1::RankId& b) {
  return a.job_id() == b.job_id() && a.attempt() == b.attempt() && a.rank() == b.rank();
}

}  // namespace

v1::RankId Coordinator::LiveJob::RankId(int rank) const {
  v1::RankId id;
  id.set_job_id(job().job_id());
  id.set_attempt(job().attempt());
  id.set_rank(rank);
  return id;
}

v1::CoordinatorMessage Coordinator::LiveJob::StopMessage(int rank, bool force) const {
  if (force || has_failed_rank) return KillMessage(RankId(rank));
  v1::CoordinatorMessage message;
  *message.mutable_drain() = RankId(rank);
  return message;
}

void Coordinator::Attach(const v1::Hello& hello, WorkerChannel& channel) {
  const absl::MutexLock lock(mutex_);
  const std::string& worker_id = hello.worker().worker_id();
  pool_.Attach(hello.worker(), channel, Clock::now());
  Log(LogLevel::kInfo, {},
      absl::StrFormat("Worker %s joined with %s.", pool_.Label(worker_id),
                      Plural(hello.worker().slots(), "slot")));
  if (hello.worker().version() != options_.release) {
    Log(LogLevel::kWarning, {},
        absl::StrFormat("Worker %s has version %s, and the coordinator %s. It finishes what it "
                        "runs, and gets nothing new until it is restarted with that version.",
                        pool_.Label(worker_id), Quoted(hello.worker().version()),
                        Quoted(options_.release)));
  }
  v1::CoordinatorMessage welcome;
  welcome.mutable_welcome()->set_heartbeat_seconds(options_.worker_timeout.count() /
                                                   kHeartbeatsPerTimeout);
  channel.Send(std::move(welcome));

  // Whatever was sent on an earlier stream may have been lost.
  ForgetFactsRequests(worker_id);
  // Stale ranks are killed first, because a rank that starts may need the GPU of one of them.
  for (const v1::RankId& id : hello.ranks()) {
    if (RunningJobOf(worker_id, id) == nullptr) channel.Send(KillMessage(id));
  }
  for (const v1::RankId& id : RanksOn(worker_id)) {
    if (std::ranges::any_of(hello.ranks(), [&](const auto& own) { return SameRank(own, id); })) {
      continue;
    }
    LiveJob& live = live_.at(id.job_id());
    if (live.IsStopping()) {
      v1::RankExit never_started;
      never_started.set_cause(v1::RankExit::CAUSE_STOPPED);
      EndRank(live, id.rank(), never_started);
    } else {
      SendAssignment(live, OrExit(store_.Plan(live.stored)), id.rank());
    }
  }
  for (const v1::RankId& id : hello.ranks()) {
    const LiveJob* live = RunningJobOf(worker_id, id);
    if (live == nullptr) continue;
    if (live->IsStopping()) {
      channel.Send(live->StopMessage(id.rank(), /*force=*/false));
    } else {
      SendRendezvous(*live, id.rank());
    }
  }
  Schedule();
}

void Coordinator::Receive(const std::string& worker_id, const WorkerChannel& channel,
                          const v1::WorkerMessage& message) {
  const absl::MutexLock lock(mutex_);
  if (!pool_.IsAttached(worker_id, channel)) return;
  pool_.MarkSeen(worker_id, Clock::now());
  if (message.has_report()) {
    ApplyReport(worker_id, message.report());
    v1::CoordinatorMessage receipt;
    receipt.set_acknowledged(message.report().sequence());
    pool_.Send(worker_id, std::move(receipt));
  } else if (message.has_facts()) {
    ReceiveFacts(worker_id, message.facts());
  } else if (message.has_heartbeat()) {
    for (const v1::Heartbeat::Rank& rank : message.heartbeat().ranks()) {
      LiveJob* live = RunningJobOf(worker_id, rank.id());
      if (live != nullptr) live->last_phases[rank.id().rank()] = rank.phase();
    }
  } else if (message.has_draining()) {
    pool_.SetDraining(worker_id);
  } else if (message.has_goodbye()) {
    LoseWorker(worker_id, "was stopped");
  }
  if (message.report().body().has_exit() || message.has_goodbye()) {
    Schedule();
  }
}

void Coordinator::Detach(const std::string& worker_id, const WorkerChannel& channel) {
  const absl::MutexLock lock(mutex_);
  if (!pool_.IsAttached(worker_id, channel)) return;
  pool_.Detach(worker_id);
  ForgetFactsRequests(worker_id);
  Schedule();
}

void Coordinator::Tick() {
  const absl::MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  const auto timeout = std::chrono::duration_cast<Clock::duration>(options_.worker_timeout);
  // If this process was paused, the workers are not to blame for the silence.
  if (now - std::exchange(last_tick_, now) > timeout / 2) pool_.MarkAllSeen(now);
  const std::vector<std::string> silent = pool_.SilentSince(now - timeout);
  for (const std::string& worker_id : silent) {
    metrics_.CountLostWorker();
    LoseWorker(worker_id, absl::StrFormat("was silent for %g s", options_.worker_timeout.count()));
  }
  const size_t woken = std::erase_if(backing_off_, [&](LiveJob* live) {
    if (*live->backoff_until <= now) live->backoff_until.reset();
    return !live->backoff_until;
  });
  if (PassSlowChecks(now) || woken > 0 || !silent.empty()) Schedule();
  if (options_.job_retention != absl::InfiniteDuration()) {
    OrExit(store_.PruneSome(absl::Now() - options_.job_retention));
  }
  metrics_.SetJobs(CountQueued(), std::ssize(running_));
  if (std::exchange(pool_changes_in_metrics_, pool_.changes()) != pool_.changes()) {
    metrics_.SetWorkers(pool_.List());
  }
}

void Coordinator::StartAttempt(LiveJob& live, Device device,
                               const std::vector<const v1::Worker*>& workers) {
  v1::JobRecord& record = live.stored.record;
  v1::Job& job = *record.mutable_job();
  job.set_device(device == Device::kCuda ? kCudaDevice : kCpuDevice);
  v1::AttemptRecord& attempt = live.attempt.emplace();
  int threads = std::numeric_limits<int>::max();
  for (const v1::Worker* worker : workers) {
    attempt.add_ranks()->set_worker_id(worker->worker_id());
    pool_.TakeSlot(worker->worker_id(), HostBytesPerRank(record));
    threads = std::min(threads, std::max(1, worker->cores() / worker->slots()));
  }
  if (record.threads() == 0) record.set_threads(threads);
  job.set_state(v1::JOB_STATE_RUNNING);
  job.set_attempt(job.attempt() + 1);
  job.set_iteration(0);
  job.clear_slowest_rank();
  job.set_threads_per_rank(record.threads());
  live.attempt_start = Clock::now();
  live.running_ranks = attempt.ranks_size();
  live.has_failed_rank = false;
  live.last_phases.clear();
  // A later attempt keeps the reason for its restart.
  if (job.attempt() == 1) job.clear_reason();
  OrExit(store_.SaveState(live.stored, &attempt));
  live.event_added->SignalAll();
  queue_.Remove(live.position());
  running_.insert(&live);
  metrics_.JobStarted(job);
  Log(LogLevel::kInfo, {job.job_id(), job.attempt()},
      absl::StrFormat("Starting %s of %s%s.", Plural(std::ssize(workers), "rank"),
                      Plural(record.threads(), "thread"),
                      device == Device::kCuda ? " on GPUs" : ""));

  const v1::Plan plan = OrExit(store_.Plan(live.stored));
  for (int rank = 0; rank < attempt.ranks_size(); ++rank) SendAssignment(live, plan, rank);
}

void Coordinator::SendAssignment(const LiveJob& live, const v1::Plan& plan, int rank) const {
  v1::CoordinatorMessage message;
  *message.mutable_start()->mutable_id() = live.RankId(rank);
  *message.mutable_start()->mutable_plan() = plan;
  message.mutable_start()->set_threads(live.stored.record.threads());
  message.mutable_start()->set_device(live.job().device());
  message.mutable_start()->set_progress_timeout(live.stored.record.progress_timeout());
  message.mutable_start()->set_has_saved(live.job().checkpoint_iteration() > 0);
  pool_.Send(live.attempt->ranks(rank).worker_id(), std::move(message));
  SendRendezvous(live, rank);
}

// Returns null unless that rank of that attempt still runs on that worker. This fences off messages
// from earlier attempts.
Coordinator::LiveJob* Coordinator::RunningJobOf(const std::string& worker_id,
                                                const v1::RankId& id) {
  const auto found = live_.find(id.job_id());
  if (found == live_.end()) return nullptr;
  LiveJob& live = found->second;
  if (!live.attempt || live.job().attempt() != id.attempt() || id.rank() < 0 ||
      id.rank() >= live.attempt->ranks_size()) {
    return nullptr;
  }
  const v1::AttemptRecord::Rank& rank = live.attempt->ranks(id.rank());
  return rank.worker_id() == worker_id && !rank.has_exit() ? &live : nullptr;
}

void Coordinator::ApplyReport(const std::string& worker_id, const v1::RankReport& report) {
  LiveJob* live = RunningJobOf(worker_id, report.id());
  if (live == nullptr) return;
  const v1::TrainerReport& body = report.body();
  if (body.has_event()) {
    if (body.event().has_checkpoint()) live->stored.record.set_failures_in_a_row(0);
    AppendEvent(*live, body.event(), ReportId{worker_id, report.sequence()});
    if (!body.event().has_log()) metrics_.JobProgressed(report.id().job_id());
  } else if (body.has_expert_loads()) {
    OrExit(store_.SaveLoads(live->stored, body.expert_loads()));
  } else if (body.has_rendezvous()) {
    *live->attempt->mutable_rendezvous() = body.rendezvous();
    OrExit(store_.Save(live->stored, &*live->attempt));
    for (int rank = 1; rank < live->attempt->ranks_size(); ++rank) SendRendezvous(*live, rank);
  } else if (body.has_exit()) {
    EndRank(*live, report.id().rank(), body.exit());
  }
}

void Coordinator::SendRendezvous(const LiveJob& live, int rank) const {
  if (!live.attempt->has_rendezvous()) return;
  v1::CoordinatorMessage message;
  *message.mutable_rendezvous()->mutable_id() = live.RankId(rank);
  *message.mutable_rendezvous()->mutable_rendezvous() = live.attempt->rendezvous();
  pool_.Send(live.attempt->ranks(rank).worker_id(), std::move(message));
}

void Coordinator::StopRanks(const LiveJob& live, bool force) const {
  for (int index = 0; index < live.attempt->ranks_size(); ++index) {
    const v1::AttemptRecord::Rank& rank = live.attempt->ranks(index);
    if (!rank.has_exit()) pool_.Send(rank.worker_id(), live.StopMessage(index, force));
  }
}

void Coordinator::EndRank(LiveJob& live, int rank, v1::RankExit exit) {
  v1::AttemptRecord& attempt = *live.attempt;
  const std::string& worker_id = attempt.ranks(rank).worker_id();
  if (exit.cause() == v1::RankExit::CAUSE_DRAINED && pool_.IsDraining(worker_id)) {
    exit.set_message(absl::StrFormat("Its worker %s was stopped.%s%s", pool_.Label(worker_id),
                                     exit.message().empty() ? "" : " ", exit.message()));
  }
  *attempt.mutable_ranks(rank)->mutable_exit() = std::move(exit);
  pool_.ReleaseSlot(worker_id, HostBytesPerRank(live.stored.record));
  if (--live.running_ranks == 0) {
    ApplyOutcome(live, OutcomeOf(live.stored.record, attempt));
    return;
  }
  OrExit(store_.SaveExit(live.stored, rank, attempt.ranks(rank).exit()));
  if (HasFailed(attempt.ranks(rank)) && !std::exchange(live.has_failed_rank, true)) StopRanks(live);
}

std::vector<v1::RankId> Coordinator::RanksOn(const std::string& worker_id) const {
  std::vector<v1::RankId> ids;
  if (!pool_.HasRanks(worker_id)) return ids;
  for (const LiveJob* live : running_) {
    for (int index = 0; index < live->attempt->ranks_size(); ++index) {
      const v1::AttemptRecord::Rank& rank = live->attempt->ranks(index);
      if (rank.worker_id() == worker_id && !rank.has_exit()) ids.push_back(live->RankId(index));
    }
  }
  return ids;
}

void Coordinator::LoseWorker(const std::string& worker_id, const std::string& what) {
  Log(LogLevel::kWarning, {}, absl::StrFormat("Worker %s %s.", pool_.Label(worker_id), what));
  v1::RankExit exit;
  if (pool_.IsDraining(worker_id)) {
    exit.set_cause(v1::RankExit::CAUSE_DRAINED);
  } else if (!pool_.HasAttached(worker_id)) {
    // The coordinator was down when the worker went, perhaps in a restart of the whole cluster.
    // That is not the job's fault, so it does not count against --max-restarts.
    exit.set_cause(v1::RankExit::CAUSE_DRAINED);
    exit.set_message(absl::StrFormat("Its worker %s went while the coordinator was away.",
                                     pool_.Label(worker_id)));
  } else {
    exit.set_cause(v1::RankExit::CAUSE_CRASHED);
    exit.set_message(absl::StrFormat("Its worker %s %s.", pool_.Label(worker_id), what));
  }
  for (const v1::RankId& id : RanksOn(worker_id)) {
    LiveJob& live = live_.at(id.job_id());
    exit.set_phase(live.last_phases[id.rank()]);
    EndRank(live, id.rank(), exit);
  }
  ForgetFactsRequests(worker_id);
  pool_.Remove(worker_id);
}

}  // namespace ballast::server
