#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/trainer/model/graph.h"
#include "worker/trainer/model/mlp.h"
#include "worker/trainer/model/replicas.h"
#include "worker/trainer/model/router.h"
#include "worker/trainer/parallel/dispatcher.h"
#include "worker/trainer/stopwatch.h"

namespace ballast::model {

// A Mixture-of-Experts layer. Each expert gets calls of its own, on shapes that depend only on its
// token count, so no result depends on which experts share a rank.
class Mixture {
 public:
  Mixture(const ParameterStore& store, const ModelConfig& config, int layer,
          const parallel::Group& expert_group, parallel::TensorGroup tensor_group);

  at::Tensor Forward(const at::Tensor& hidden, const Pass& pass) const;

  parallel::Dispatcher& dispatcher() { return dispatcher_; }

 private:
  // What one pass's way out and way back share.
  struct Trip {
    parallel::Route route;
    LayerTally* tally = nullptr;
    bool returns_gradients = false;
    Stopwatch experts;

    void ExpertsAreDone() const;
  };

  std::shared_ptr<Trip> PlanTrip(const at::Tensor& choices, const Pass& pass) const;
  Tensors Dispatch(const at::Tensor& hidden, const std::shared_ptr<Trip>& trip) const;
  at::Tensor Combine(Tensors by_slot, const at::Tensor& weights,
                     const std::shared_ptr<Trip>& trip) const;
  at::Tensor SharedExpert(const at::Tensor& hidden) const;

  int layer_;
  Router router_;
  parallel::Dispatcher dispatcher_;
  std::vector<Mlp> slots_;              // This rank's own, then its spare ones.
  std::unique_ptr<Replicas> replicas_;  // Null without spare slots.
  std::optional<Mlp> shared_;
  std::optional<Linear> shared_gate_;
};

}  // namespace ballast::model
