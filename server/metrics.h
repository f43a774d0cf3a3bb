#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ballast/v1/coordinator.pb.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace ballast::server {

// Thread-safe.
class CoordinatorMetrics {
 public:
  CoordinatorMetrics();

  const prometheus::Collectable& collectable() const { return registry_; }

  void SetJobs(int64_t queued, int64_t running);
  void SetWorkers(std::span<const v1::Worker> workers);
  // The state in which an attempt, or a job that never had one, left its job.
  void CountOutcome(v1::JobState state);
  void ObserveCall(const std::string& method, double seconds);

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Gauge>& jobs_;
  prometheus::Family<prometheus::Gauge>& workers_;
  prometheus::Family<prometheus::Gauge>& slots_;
  prometheus::Family<prometheus::Counter>& ended_;
  prometheus::Counter& restarts_;
  prometheus::Family<prometheus::Histogram>& calls_;
};

}  // namespace ballast::server
