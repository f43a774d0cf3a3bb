#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ballast/v1/event.pb.h"
#include "ballast/v1/plan.pb.h"
#include "placement/planner.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {

// Predicts each expert's load, and carries out the plan's placement and load-report patches.
// Every rank sees the whole job's counts, so all plan alike without a word between them.
class Balancer {
 public:
  Balancer(const v1::Plan& plan, const distributed::Communicator& communicator, Engine& engine);

  void Observe(const StepResult& step);

  // Plans and moves experts, if that is due after this step.
  std::optional<v1::PlacementEvent> Rebalance(int64_t iteration);

  // The load report, if one is due after this step.
  std::vector<std::string> ReportLines(int64_t iteration) const;

  // The prediction and the placement. Reading takes the first alone, since the loader needs the
  // second before any tensor.
  void WriteTo(v1::CheckpointManifest& manifest) const;
  void ReadFrom(const v1::CheckpointManifest& manifest);

  // By expert: the prediction, without the pull towards the 0 at which it began.
  std::vector<double> TokensPerStep(int layer) const;

 private:
  bool PlanIsDue(int64_t iteration) const;
  placement::PlannerOptions OptionsFor(int layer) const;

  const distributed::Communicator& communicator_;
  Engine& engine_;
  int64_t last_iteration_;
  const v1::Patch* placement_;
  const v1::Patch* report_;
  bool has_copies_;
  std::vector<LayerPlace> places_;                // By layer.
  std::map<int, std::vector<double>> predicted_;  // By layer and expert.
  double weight_ = 0;                             // The prediction of a load that is always 1.
};

}  // namespace ballast::trainer
