#include "worker/agent/metrics.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/time/clock.h"
#include "common/service/metric_family.h"
#include "prometheus/gauge.h"

namespace ballast::agent {

WorkerMetrics::WorkerMetrics(v1::Worker worker, absl::Duration retention)
    : worker_(std::move(worker)), retention_(retention) {}

void WorkerMetrics::RankStarted(const v1::RankId& id) {
  const absl::MutexLock lock(mutex_);
  DropExpired();
  Job& job = jobs_.try_emplace(id.job_id(), id.job_id()).first->second;
  ++job.running_ranks;
}

void WorkerMetrics::Observe(const v1::RankId& id, const v1::TrainerReport& report) {
  const absl::MutexLock lock(mutex_);
  Job& job = jobs_.at(id.job_id());
  job.series.Observe(id.rank(), report);
  if (!report.has_exit()) return;
  --job.running_ranks;
  job.last_exit = absl::Now();
  if (report.exit().cause() != v1::RankExit::CAUSE_FINISHED) job.series.DropGauges();
}

std::vector<prometheus::MetricFamily> WorkerMetrics::Collect() const {
  const absl::MutexLock lock(mutex_);
  DropExpired();
  // The text format allows each family once, so the jobs' are merged.
  std::map<std::string, prometheus::MetricFamily> by_name;
  int used = 0;
  for (const auto& [id, job] : jobs_) {
    used += job.running_ranks;
    for (prometheus::MetricFamily& family : job.series.Collect()) {
      std::vector<prometheus::ClientMetric> series = std::exchange(family.metric, {});
      auto& merged = by_name.try_emplace(family.name, family).first->second.metric;
      std::ranges::move(series, std::back_inserter(merged));
    }
  }
  prometheus::Registry own;
  auto& slots = AddFamily<prometheus::Gauge>(own, "ballast_worker_slots", "This worker's slots.");
  slots.Add({{"state", "used"}}).Set(used);
  slots.Add({{"state", "free"}}).Set(std::max(0, worker_.slots() - used));
  AddFamily<prometheus::Gauge>(own, "ballast_worker_info", "1, with this worker's device.")
      .Add({{"device", worker_.device()}, {"gpu_name", worker_.gpu_name()}})
      .Set(1);
  std::vector<prometheus::MetricFamily> families = own.Collect();
  for (auto& [name, family] : by_name) families.push_back(std::move(family));
  return families;
}

void WorkerMetrics::DropExpired() const {
  const absl::Time limit = absl::Now() - retention_;
  std::erase_if(jobs_, [limit](const auto& job) {
    return job.second.running_ranks == 0 && job.second.last_exit <= limit;
  });
}

}  // namespace ballast::agent
