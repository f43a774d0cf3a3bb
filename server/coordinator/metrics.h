#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "ballast/v1/coordinator.pb.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace ballast::server {

// The coordinator's Prometheus metrics. Thread-safe, except that calls of `JobStarted`,
// `JobProgressed` and `JobStopped` must not overlap.
class CoordinatorMetrics {
 public:
  CoordinatorMetrics();

  const prometheus::Collectable& collectable() const { return registry_; }

  void SetJobs(int64_t queued, int64_t running);
  void SetWorkers(std::span<const v1::Worker> workers);
  void CountLostWorker() { lost_workers_.Increment(); }

  // A job has series of its own only while it runs. Starting counts as progress.
  void JobStarted(const v1::Job& job);
  void JobProgressed(const std::string& job_id);
  void JobStopped(const std::string& job_id);

  // Counts an ended job if `state` is a final one, and otherwise a restart.
  void CountOutcome(v1::JobState state);
  void ObserveCall(const std::string& method, double seconds);

 private:
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Gauge>& jobs_;
  prometheus::Family<prometheus::Gauge>& workers_;
  prometheus::Family<prometheus::Gauge>& slots_;
  prometheus::Family<prometheus::Counter>& ended_;
  prometheus::Counter& restarts_;
  prometheus::Counter& lost_workers_;
  prometheus::Family<prometheus::Histogram>& calls_;
  prometheus::Family<prometheus::Gauge>& job_info_;
  prometheus::Family<prometheus::Gauge>& job_progress_;

  struct JobSeries {
    prometheus::Gauge* info;
    prometheus::Gauge* progress;
  };
  std::map<std::string, JobSeries> running_;
};

}  // namespace ballast::server
