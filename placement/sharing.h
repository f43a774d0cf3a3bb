#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.h"

// Replicas of hot experts for the trainer. It knows a micro-batch's token counts before it
// dispatches any token, so it can split an expert's tokens unevenly among the replicas. An expert's
// home is the rank that owns it in the `Placement`, and `tokens` is indexed by expert.
namespace ballast::placement {

// For each rank, the other ranks' experts of which it holds a replica. An empty map means that
// there are no replicas.
using ReplicaMap = std::vector<std::vector<int>>;

// Chooses at most `spare_slots` replicas for each rank. It stops once the busiest rank is within 1%
// of the mean, because in every step a replica's weights must be sent out and its gradient back.
ReplicaMap ChooseReplicas(std::span<const int64_t> tokens, const Placement& placement,
                          int spare_slots);

// The part of an expert's tokens that one rank processes, as the expert's home or with a replica.
struct TokenShare {
  int rank = 0;
  // The local slot on `rank`, whose own experts come first and are followed by its replicas.
  int slot = 0;
  int64_t tokens = 0;
};

// Returns each expert's shares, with its home's first. No other split gives the busiest rank fewer
// tokens.
std::vector<std::vector<TokenShare>> ShareTokens(std::span<const int64_t> tokens,
                                                 const Placement& placement,
                                                 const ReplicaMap& replicas);

// Returns how many of one expert's tokens each source rank sends to each share, as [share][source].
// A rank that has a share keeps its own tokens as far as it can.
std::vector<std::vector<int64_t>> SplitBySource(std::span<const TokenShare> shares,
                                                std::vector<int64_t> tokens_by_source);

}  // namespace ballast::placement
