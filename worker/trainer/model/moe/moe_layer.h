#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/system/stopwatch.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/moe/expert_replicas.h"
#include "worker/trainer/model/moe/router.h"
#include "worker/trainer/model/moe/token_dispatcher.h"

namespace ballast::model {

// A Mixture-of-Experts layer. Each expert gets calls of its own, on shapes that depend only on its
// token count, so no result depends on which experts share a rank.
class MoeLayer {
 public:
  MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
           const distributed::ProcessGroup& expert_group,
           distributed::TensorParallelGroup tensor_group);

  at::Tensor Forward(const at::Tensor& hidden, const ForwardContext& context) const;

  distributed::TokenDispatcher& dispatcher() { return dispatcher_; }

 private:
  // What one pass's way out and way back share.
  struct DispatchState {
    distributed::Route route;
    LayerTally* tally = nullptr;
    bool returns_gradients = false;
    Stopwatch experts;

    void ExpertsAreDone() const;
  };

  std::shared_ptr<DispatchState> PlanDispatch(const at::Tensor& choices,
                                              const ForwardContext& context) const;
  Tensors Dispatch(const at::Tensor& hidden, const std::shared_ptr<DispatchState>& state) const;
  at::Tensor Combine(Tensors by_slot, const at::Tensor& weights,
                     const std::shared_ptr<DispatchState>& state) const;
  at::Tensor SharedExpert(const at::Tensor& hidden) const;

  int layer_;
  Router router_;
  distributed::TokenDispatcher dispatcher_;
  std::vector<Mlp> slots_;                    // This rank's own, then its spare ones.
  std::unique_ptr<ExpertReplicas> replicas_;  // Null without spare slots.
  std::optional<Mlp> shared_;
  std::optional<Linear> shared_gate_;
};

}  // namespace ballast::model
