#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.h"

// Copies of hot experts for a trainer, which sees a micro-batch's counts before it sends a token
// and so can split an expert's tokens unevenly. All is pure and deterministic.
namespace ballast::placement {

// By rank: the other ranks' experts of which it hosts a copy. Empty for none at all.
using ReplicaMap = std::vector<std::vector<int>>;

// At most `spare_slots` copies on each rank, and none once the ranks are within 1% of even: a copy
// costs its weights' way out and its gradient's way back in every step.
ReplicaMap ChooseReplicas(std::span<const int64_t> tokens, const Placement& placement,
                          int spare_slots);

// One host's part of an expert's tokens.
struct TokenShare {
  int rank = 0;
  int slot = 0;  // Among that rank's: its own experts, then its copies.
  int64_t tokens = 0;
};

// By expert, with its home first. No other split gives the busiest rank fewer tokens.
std::vector<std::vector<TokenShare>> ShareTokens(std::span<const int64_t> tokens,
                                                 const Placement& placement,
                                                 const ReplicaMap& copies);

// By share and source rank: who sends how much. A host keeps its own tokens as far as it can.
std::vector<std::vector<int64_t>> SplitBySource(std::span<const TokenShare> shares,
                                                std::vector<int64_t> tokens_by_source);

}  // namespace ballast::placement
