#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "ballast/v1/coordinator.pb.h"
#include "ballast/v1/trainer.pb.h"
#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"
#include "worker/agent/job_series.h"

namespace ballast::agent {

// A worker's metrics: its own, and those of the jobs that run or lately ran on it. Thread-safe.
class WorkerMetrics final : public prometheus::Collectable {
 public:
  // A job's series are dropped `retention` after its last rank on this worker has ended.
  WorkerMetrics(v1::Worker worker, absl::Duration retention);

  void RankStarted(const v1::RankId& id);
  // The rank must have started. It counts as running until its exit report.
  void Observe(const v1::RankId& id, const v1::TrainerReport& report);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct Job {
    explicit Job(const std::string& id) : series(id) {}
    JobSeries series;
    int running_ranks = 0;
    absl::Time last_exit;
  };

  void DropExpired() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const v1::Worker worker_;
  const absl::Duration retention_;
  mutable absl::Mutex mutex_;
  mutable std::map<std::string, Job> jobs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ballast::agent
