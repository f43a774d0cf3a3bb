#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ballast/v1/event.pb.h"
#include "ballast/v1/plan.pb.h"
#include "worker/trainer/engine.h"

namespace ballast::trainer {

// Predicts each expert's load, and carries out the plan's placement and load-report patches.
// Every rank sees the whole job's counts, so all plan alike without a word between them.
class Balancer {
 public:
  Balancer(const v1::Plan& plan, Engine& engine);

  void Observe(const StepResult& step);

  // Plans and moves experts, if that is due after this step.
  std::optional<v1::PlacementEvent> Rebalance(int64_t iteration);

  // The load report, if one is due after this step.
  std::vector<std::string> ReportLines(int64_t iteration) const;

 private:
  bool PlanIsDue(int64_t iteration) const;

  Engine& engine_;
  int64_t last_iteration_;
  const v1::Patch* placement_;
  const v1::Patch* report_;
  std::vector<std::vector<double>> predicted_;  // By layer and expert.
};

}  // namespace ballast::trainer
