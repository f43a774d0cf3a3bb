#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <ATen/core/Tensor.h>

#include "layout/samples.h"

namespace ballast::trainer {

// Conversations, with their part in the whole step.
struct ConversationBatch {
  layout::Samples samples;
  int64_t first_token = 0;  // The first token's number in the whole job.
  double token_share = 0;   // Their share of the step's tokens, which weighs the routers' losses.
  double weight = 1;        // One over the step's trained tokens, or under DPO over its pairs.
};

// It has either the first two members, for text, or the last.
struct MicroBatch {
  // int64 [samples, sequence + 1], on the host. Each token is the label of the one before it.
  at::Tensor tokens;
  int64_t first_sample = 0;  // Its first sample's index in the whole job.
  std::optional<ConversationBatch> conversations;
};

// This rank's micro-batches of one step or evaluation. All ranks have equally many.
struct Batches {
  int64_t count = 0;
  std::function<MicroBatch(int64_t index)> get;
};

}  // namespace ballast::trainer
