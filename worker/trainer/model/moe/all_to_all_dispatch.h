#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/model/moe/dispatch.h"

namespace ballast::model {

// How many rows of one all-to-all go to each rank, and how many come from each.
struct Splits {
  std::vector<int64_t> to;
  std::vector<int64_t> from;

  Splits Reversed() const { return {from, to}; }
};

// One micro-batch's all-to-alls, as one rank sees them. A pair is a token and one of its experts.
struct AllToAllPlan {
  int64_t slots = 0;  // On each rank.
  // int64 [local_tokens, top_k]: each pair's rank * slots + slot, or ranks * slots if it is
  // dropped.
  at::Tensor destinations;
  // int64 [local_tokens, ranks + 1]: the token's row in the message to each rank, or -1. The
  // messages lie one after another in one tensor.
  at::Tensor message_row_of;
  Splits tokens;
  Splits pairs;
  std::vector<int64_t> slot_ends;  // The running sum of the pairs that this rank's slots receive.
};

// Starts sending `hidden`, [local_tokens, hidden], to the experts. Each rank gets one message, in
// which a token appears once, however many of its experts live there. An expert's rows are ordered
// by source rank and token, so it gets the same input on whichever rank it is placed.
//
// On a GPU, each rank returns one sum for each token. On the CPU each expert's output returns by
// itself, so that the order of the sum, and hence its rounding, does not depend on the placement.
std::unique_ptr<Dispatch> StartAllToAllDispatch(const distributed::ProcessGroup& group,
                                                AllToAllPlan plan, const at::Tensor& hidden,
                                                const at::Tensor& weights);

}  // namespace ballast::model
