#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ballast/v1/trainer.pb.h"
#include "prometheus/metric_family.h"

namespace ballast::agent {

// The Prometheus time series of one job on one worker. Not thread-safe.
class JobSeries {
 public:
  explicit JobSeries(std::string job_id);
  ~JobSeries();

  void Observe(int rank, const v1::TrainerReport& report);

  // Call it when an attempt ends early. Counters continue across attempts, but gauges must go, or a
  // job that restarts on another worker would have two values of each.
  void DropGauges();

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  struct Counters;
  struct Gauges;

  void ObserveLoad(const std::string& rank, const v1::RankLoad& load);
  void ObserveLayer(const std::string& rank, const v1::RankLoad::Layer& layer);
  void ObserveStep(const v1::StepEvent& step);
  void ObservePlacement(const v1::PlacementEvent& placement);

  std::string job_id_;
  std::unique_ptr<Counters> counters_;
  std::unique_ptr<Gauges> gauges_;
};

}  // namespace ballast::agent
