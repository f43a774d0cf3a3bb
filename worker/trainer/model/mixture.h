#pragma once

#include <vector>

#include "worker/trainer/model/graph.h"
#include "worker/trainer/model/mlp.h"
#include "worker/trainer/model/router.h"
#include "worker/trainer/parallel/dispatcher.h"

namespace ballast::model {

// A Mixture-of-Experts layer that drops no token. Each expert gets calls of its own, on shapes that
// depend only on its token count, so no result depends on which experts share a rank.
class Mixture {
 public:
  Mixture(const ParameterStore& store, const ModelConfig& config, int layer,
          const parallel::Group& expert_group);

  at::Tensor Forward(const at::Tensor& hidden, const Pass& pass) const;

  parallel::Dispatcher& dispatcher() { return dispatcher_; }

 private:
  Tensors Dispatch(const at::Tensor& hidden, const parallel::Route& route) const;
  at::Tensor Combine(Tensors by_slot, const at::Tensor& weights,
                     const parallel::Route& route) const;
  void Count(const parallel::Route& route, const Tensors& by_slot, RoutingTally& tally) const;

  int layer_;
  Router router_;
  parallel::Dispatcher dispatcher_;
  std::vector<Mlp> slots_;
};

}  // namespace ballast::model
