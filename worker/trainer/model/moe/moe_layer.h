#pragma once

#include <memory>
#include <optional>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/moe/dispatch.h"
#include "worker/trainer/model/moe/experts.h"
#include "worker/trainer/model/moe/router.h"
#include "worker/trainer/model/moe/token_dispatcher.h"
#include "worker/trainer/params/expert_slots.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's MoELayer. For each token x, with the router's top-k experts e and weights w:
//
//   y = sum over j of w[j] * expert[e[j]](x) + sigmoid(shared_gate(x)) * shared_expert(x)
//
// The shared expert and its gate are optional. As with Megatron's `--moe-shared-expert-overlap`,
// they run while the tokens travel to the routed experts, and in the backward pass while the
// gradients return.
class MoeLayer {
 public:
  MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
           const distributed::ProcessGroup& expert_group,
           distributed::TensorParallelGroup tensor_group);

  // [local_tokens, hidden] -> [local_tokens, hidden]
  at::Tensor Forward(const at::Tensor& hidden, const ForwardContext& context) const;

  TokenDispatcher& dispatcher() { return dispatcher_; }

 private:
  // A dispatch that is under way. `link` is an empty tensor that joins its two nodes in the graph.
  struct Started {
    std::shared_ptr<Dispatch> dispatch;
    at::Tensor link;
  };

  Started StartDispatch(const at::Tensor& hidden, const ForwardContext& context) const;
  at::Tensor RoutedExperts(const Started& started, const ForwardContext& context) const;
  at::Tensor SharedExpert(const at::Tensor& hidden) const;

  int layer_;
  Router router_;
  params::ExpertSlots slots_;
  Experts experts_;
  TokenDispatcher dispatcher_;
  std::optional<Mlp> shared_expert_;
  std::optional<Linear> shared_gate_;
};

}  // namespace ballast::model
