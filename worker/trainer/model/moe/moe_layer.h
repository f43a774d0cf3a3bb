#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "common/system/stopwatch.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/moe/expert_replicas.h"
#include "worker/trainer/model/moe/router.h"
#include "worker/trainer/model/moe/token_dispatcher.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's MoELayer. For each token x, with the router's top-k experts e and weights w:
//
//   y = sum over j of w[j] * expert[e[j]](x) + sigmoid(shared_gate(x)) * shared_expert(x)
//
// The shared expert and its gate are optional. As in Megatron's SequentialMLP, each expert runs
// separately, with no grouped GEMM, on shapes that depend only on its token count. No result
// therefore depends on which experts share a rank.
//
// A slot is this rank's storage for one expert. Spare slots hold replicas; see `ExpertReplicas`.
class MoeLayer {
 public:
  MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
           const distributed::ProcessGroup& expert_group,
           distributed::TensorParallelGroup tensor_group);

  // [local_tokens, hidden] -> [local_tokens, hidden]
  at::Tensor Forward(const at::Tensor& hidden, const ForwardContext& context) const;

  TokenDispatcher& dispatcher() { return dispatcher_; }

 private:
  // What one micro-batch's dispatch and combine share, in the forward and the backward pass.
  struct DispatchState {
    DispatchPlan plan;
    MoeLayerStats* stats = nullptr;
    bool reduces_replica_gradients = false;  // It is set for the step's last micro-batch.
    Stopwatch expert_timer;

    void RecordExpertTime() const;
  };

  std::shared_ptr<DispatchState> PrepareDispatch(const at::Tensor& choices,
                                                 const ForwardContext& context) const;
  // Permutes the tokens and sends them to their experts. Returns each local slot's input.
  Tensors Dispatch(const at::Tensor& hidden, const std::shared_ptr<DispatchState>& state) const;
  // Brings the experts' outputs back, unpermutes them and sums each token's by `weights`.
  at::Tensor Combine(Tensors by_slot, const at::Tensor& weights,
                     const std::shared_ptr<DispatchState>& state) const;
  at::Tensor SharedExpert(const at::Tensor& hidden) const;

  int layer_;
  Router router_;
  TokenDispatcher dispatcher_;
  std::vector<Mlp> slots_;                    // The local experts, and then the spare slots.
  std::unique_ptr<ExpertReplicas> replicas_;  // It is null without spare slots.
  std::optional<Mlp> shared_expert_;
  std::optional<Linear> shared_gate_;
};

}  // namespace ballast::model
