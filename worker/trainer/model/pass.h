#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace ballast::model {

// What the routers saw on one rank in one step.
struct RoutingTally {
  double aux_loss = 0;  // Summed over layers and micro-batches, without its weight.
  std::vector<std::vector<int64_t>> sent;      // By layer and expert: this rank's tokens.
  std::vector<std::vector<int64_t>> received;  // By layer and local slot: any rank's tokens.
};

// By layer: each token's experts.
using ExpertChoices = std::map<int, at::Tensor>;

// One micro-batch on its way through the model. Hidden states are [samples * sequence, hidden].
struct Pass {
  int64_t samples = 0;
  int64_t sequence = 0;
  int64_t first_sample = 0;  // Its number in the whole job, on which dropout depends.
  bool training = false;
  double loss_weight = 0;         // This micro-batch's share of the step's loss.
  RoutingTally* tally = nullptr;  // Null counts nothing.
  // If set, a router uses the choices that are here, and adds those that are not.
  std::shared_ptr<ExpertChoices> expert_choices;
  // If set, called whenever a forward pass or a rerun has made all that its backward pass needs.
  std::function<void()> on_graph_built;
};

}  // namespace ballast::model
