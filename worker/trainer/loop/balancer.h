#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ballast/v1/checkpoint.pb.h"
#include "ballast/v1/event.pb.h"
#include "placement/planner.h"
#include "plan/config/job.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {

// Balances the load by changing the placement, which says which rank holds which expert. It
// predicts each expert's load as an EMA of its tokens per step, and periodically migrates experts
// so that the expert-parallel ranks get even loads. Every rank sees the whole job's counts, so all
// reach the same placement without communicating.
class Balancer {
 public:
  Balancer(const JobConfig& job, const distributed::Communicator& communicator, Engine& engine);

  void Observe(const StepResult& step);

  // Plans a placement and migrates the experts, if that is due after this step.
  std::optional<v1::PlacementEvent> Rebalance(int64_t iteration);

  // MindSpeed's expert-load lines for the log, if they are due after this step.
  std::vector<std::string> ReportLines(int64_t iteration) const;

  // A checkpoint stores the predictions and the placement. `ReadFrom` takes only the predictions,
  // because the loader has to set the placement before it reads any tensor.
  void WriteTo(v1::CheckpointManifest& manifest) const;
  void ReadFrom(const v1::CheckpointManifest& manifest);

  // Each expert's predicted load, corrected for the EMA's start at 0 as Adam's moments are.
  std::vector<double> TokensPerStep(int layer) const;

 private:
  bool PlanIsDue(int64_t iteration) const;
  placement::PlannerOptions OptionsFor(int layer) const;

  const JobConfig& job_;
  const distributed::Communicator& communicator_;
  Engine& engine_;
  std::vector<LayerPlace> places_;                // It has an entry for each layer.
  std::map<int, std::vector<double>> predicted_;  // By MoE layer, each expert's EMA.
  double bias_correction_ = 0;                    // The same EMA of a load that is always 1.
};

}  // namespace ballast::trainer
