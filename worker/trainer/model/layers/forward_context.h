#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace ballast::model {

struct LayerTally {
  std::vector<int64_t> sent;  // By expert: this rank's tokens.
  int64_t dropped = 0;        // Of this rank's choices.
  int64_t received = 0;       // Any rank's tokens, through this rank's experts and copies.
  int64_t copies = 0;         // In the whole expert group.
  double seconds = 0;         // In this rank's experts.
};

// What the MoE layers saw on one rank in one step.
struct RoutingTally {
  // fp64 scalars on the device: summed over layers and micro-batches, without their weights.
  at::Tensor aux_loss;
  at::Tensor z_loss;
  std::map<int, LayerTally> layers;
};

// By layer: each token's experts.
using ExpertChoices = std::map<int, at::Tensor>;

// One micro-batch on its way through the model. Its tokens are rows, sample after sample.
struct ForwardContext {
  int64_t samples = 0;
  int64_t sequence = 0;
  int64_t first_sample = 0;  // Its number in the whole job, on which dropout depends.
  int64_t first_row = 0;     // The first of them in the hidden states that this rank holds.
  // By token, and undefined unless documents change them.
  at::Tensor positions;
  at::Tensor first_key;
  at::Tensor loss_mask;
  int64_t masked_tokens = 0;  // Those that are not in the loss.
  bool training = false;
  bool starts_step = true;
  bool ends_step = true;
  double loss_weight = 0;         // This micro-batch's share of the step's loss.
  RoutingTally* tally = nullptr;  // Null counts nothing.
  // If set, the routers leave their choices here, and a rerun's take them from here.
  std::shared_ptr<ExpertChoices> expert_choices;
  bool is_recompute = false;
  // If set, called whenever a forward pass or a rerun has made all that its backward pass needs.
  std::function<void()> on_graph_built;

  int64_t tokens() const { return samples * sequence; }
  bool counts() const { return tally != nullptr && !is_recompute; }
};

}  // namespace ballast::model
