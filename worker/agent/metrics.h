#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "ballast/v1/trainer.pb.h"
#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"

namespace ballast::agent {

// A worker's metrics. A rank counts the tokens that its own experts processed, so a sum over all
// workers counts each routed token once. Thread-safe.
class WorkerMetrics final : public prometheus::Collectable {
 public:
  // A job's series go `retention` after its last rank here has ended.
  WorkerMetrics(int slots, absl::Duration retention);
  ~WorkerMetrics() override;

  void RankStarted(const v1::RankId& id);
  // An exit report ends the rank.
  void Observe(const v1::RankId& id, const v1::TrainerReport& report);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  class JobSeries;

  void DropExpired() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int slots_;
  const absl::Duration retention_;
  mutable absl::Mutex mutex_;
  mutable std::map<std::string, std::unique_ptr<JobSeries>> jobs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ballast::agent
