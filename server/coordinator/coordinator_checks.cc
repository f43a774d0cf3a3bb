// The methods of `Coordinator` that have a job's files checked, and work out its plan.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/text.h"
#include "protocol/log_line.h"
#include "server/coordinator/coordinator.h"

namespace ballast::server {
namespace {

// A job keeps its place in the queue for so long while it is checked. After that it counts as slow:
// checked jobs pass it, and its worker takes another check.
constexpr auto kQuickCheck = std::chrono::seconds(1);
constexpr int kMaxQuickChecksPerWorker = 4;
constexpr int kMaxChecksPerWorker = 32;

constexpr size_t kAdviceThread = 0;
// On a small machine, the search for advice must not slow down calls and starting jobs.
constexpr int kAdviceNiceness = 10;

// The others were shown when the job was submitted.
bool IsAboutFiles(const v1::Diagnostic& diagnostic) {
  return std::ranges::any_of(diagnostic.flags(), [](const std::string& flag) {
    return flag.ends_with("data-path") || flag == "load" || flag == "no-load-optim" ||
           flag == "profile-save-path";
  });
}

}  // namespace

// Checks go out in the queue's order, each to the worker that has the fewest. They do not wait for
// a free slot, so that a job with bad data fails without waiting for its turn.
void Coordinator::RequestFacts() {
  if (awaiting_preflight_.empty()) return;
  struct Checks {
    int all = 0;
    int quick = 0;
  };
  std::map<std::string_view, Checks> by_worker;
  for (const auto& [position, live] : in_preflight_) {
    Checks& checks = by_worker[live->preflight_worker];
    ++checks.all;
    checks.quick += live->holds_place ? 1 : 0;
  }
  std::multimap<int, const v1::Worker*> by_checks;
  for (const v1::Worker* worker : pool_.snapshot().workers) {
    const auto found = by_worker.find(worker->worker_id());
    by_checks.emplace(found == by_worker.end() ? 0 : found->second.all, worker);
  }
  bool will_have_room = false;
  while (!awaiting_preflight_.empty() && !by_checks.empty()) {
    const v1::Worker* worker = by_checks.extract(by_checks.begin()).mapped();
    Checks& checks = by_worker[worker->worker_id()];
    will_have_room = will_have_room || checks.quick > 0;
    if (checks.quick >= kMaxQuickChecksPerWorker || checks.all >= kMaxChecksPerWorker) continue;
    ++checks.quick;
    by_checks.emplace(++checks.all, worker);
    LiveJob& live = *in_preflight_.insert(awaiting_preflight_.extract(awaiting_preflight_.begin()))
                         .position->second;
    live.preflight_worker = worker->worker_id();
    live.preflight_start = Clock::now();
    Enqueue(live);
    v1::CoordinatorMessage message;
    message.mutable_facts()->set_job_id(live.job().job_id());
    message.mutable_facts()->set_timeout_seconds(live.stored.record.progress_timeout());
    *message.mutable_facts()->mutable_plan() = OrExit(store_.Plan(live.stored));
    pool_.Send(live.preflight_worker, std::move(message));
  }
  // Every worker is full of slow checks, so the jobs that wait for one must not hold up the others.
  if (will_have_room) return;
  for (const auto& [position, live] : awaiting_preflight_) {
    if (std::exchange(live->holds_place, false)) queue_.Remove(position);
  }
}

bool Coordinator::PassSlowChecks(Clock::time_point now) {
  bool any = false;
  for (const auto& [position, live] : in_preflight_) {
    if (now - live->preflight_start < kQuickCheck || !std::exchange(live->holds_place, false))
      continue;
    queue_.Remove(position);
    any = true;
  }
  return any;
}

void Coordinator::ForgetFactsRequests(const std::string& worker_id) {
  for (auto next = in_preflight_.begin(); next != in_preflight_.end();) {
    const auto [position, live] = *next++;
    if (live->preflight_worker != worker_id || live->is_planning) continue;
    EndCheck(*live);
    awaiting_preflight_.emplace(position, live);
  }
}

void Coordinator::EndCheck(LiveJob& live) {
  if (in_preflight_.erase(live.position()) > 0 && !live.is_planning) {
    v1::CoordinatorMessage message;
    message.set_cancel_check(live.job().job_id());
    pool_.Send(live.preflight_worker, std::move(message));
  }
  live.preflight_worker.clear();
  live.is_planning = false;
}

void Coordinator::ReceiveFacts(const std::string& worker_id, const v1::FactsReply& reply) {
  const auto found = live_.find(reply.job_id());
  // A worker of another version may answer what an earlier coordinator asked.
  if (found == live_.end() || found->second.preflight_worker != worker_id) return;
  LiveJob& live = found->second;
  if (std::exchange(live.is_planning, true)) return;
  // The job may run on any of the workers, and more threads need more memory.
  v1::Facts facts = reply.facts();
  facts.set_threads(std::max(facts.threads(), pool_.snapshot().max_threads_per_rank));
  const auto idlest = std::min_element(background_tasks_.begin() + 1, background_tasks_.end());
  InBackground(idlest - background_tasks_.begin(), live,
               [this, spec = SpecOf(live.stored), facts]() -> Continuation {
                 return
                     [this, facts, resolution = features::Resolve(spec, facts)](LiveJob& checked) {
                       ApplyPlan(checked, facts, resolution);
                       Schedule();
                     };
               });
}

void Coordinator::ApplyPlan(LiveJob& live, const v1::Facts& facts,
                            const features::Resolution& resolution) {
  if (!resolution.valid || !resolution.plan.has_memory()) {
    ApplyOutcome(live,
                 {v1::JOB_STATE_FAILED,
                  resolution.valid ? "Its files do not say how large the model is. Give its flags."
                                   : resolution.Errors()});
    return;
  }
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
    if (IsAboutFiles(diagnostic)) AppendEvent(live, LogEvent(diagnostic.message()));
  }
  EndCheck(live);
  live.stored.record.set_files_checked(true);
  RecordResourceRequest(resolution.plan, live.stored.record);
  live.stored.record.mutable_job()->set_train_iters(resolution.spec.args().train_iters());
  *live.stored.record.mutable_facts() = facts;
  OrExit(store_.SavePlan(live.stored, resolution.plan));
  Enqueue(live);

  // Log a memory shortfall, or the risk of one, so that whoever watches the job need not ask.
  const features::MemoryLimit limit = MemoryLimitFor(live);
  const v1::MemoryEstimate& memory = limit.EstimateIn(resolution.plan);
  if (limit.bytes == 0 || memory.worst_case_peak_bytes() <= limit.bytes) return;
  if (memory.peak_bytes() > limit.bytes) {
    MemoryShortfall(live);
  } else {
    AppendEvent(live, LogEvent(features::WarnOfWorstCase(memory, limit).message()));
  }
}

features::MemoryLimit Coordinator::MemoryLimitFor(const LiveJob& live) {
  const ClusterCapacity& total = pool_.snapshot().total;
  const ResourceRequest request = ChooseDevice(ResourceRequestOf(live.stored.record), total);
  return {total.For(request).MaxBytesPerRank(request.ranks), request.device == Device::kCuda};
}

std::string Coordinator::MemoryShortfall(LiveJob& live) {
  const features::MemoryLimit limit = MemoryLimitFor(live);
  if (live.shortfall.first != limit) {
    live.shortfall = {limit, ""};
    InBackground(kAdviceThread, live,
                 [this, spec = SpecOf(live.stored), facts = live.stored.record.facts(),
                  limit]() -> Continuation {
                   setpriority(PRIO_PROCESS, gettid(), kAdviceNiceness);
                   return [this, limit,
                           advice = features::ExplainShortfall(spec, facts, limit).message()](
                              LiveJob& waiting) {
                     if (waiting.shortfall.first != limit || waiting.attempt) return;
                     waiting.shortfall.second = advice;
                     AppendEvent(waiting, LogEvent(advice));
                   };
                 });
  }
  if (!live.shortfall.second.empty()) return live.shortfall.second;
  return absl::StrFormat("The job does not fit in %smemory: a rank has %s. Advice follows.",
                         limit.on_gpu ? "GPU " : "", FormatBytes(limit.bytes));
}

void Coordinator::InBackground(size_t thread, const LiveJob& live,
                               std::function<Continuation()> work) {
  ++background_tasks_[thread];
  background_[thread].Push([this, thread, job_id = live.job().job_id(), work = std::move(work)] {
    const auto is_live = [&] {
      const absl::MutexLock lock(mutex_);
      return live_.contains(job_id);
    };
    const Continuation then = is_live() ? work() : nullptr;
    const absl::MutexLock lock(mutex_);
    if (const auto found = live_.find(job_id); found != live_.end()) then(found->second);
    --background_tasks_[thread];
  });
}

void Coordinator::AwaitBackgroundWork() {
  const auto is_idle = [this] { return std::ranges::max(background_tasks_) == 0; };
  const absl::MutexLock lock(mutex_, absl::Condition(&is_idle));
}

}  // namespace ballast::server
