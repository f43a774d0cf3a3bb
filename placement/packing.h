#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

// Greedy bin packing, which builds a whole placement by taking the heaviest expert first.
// `replicas` is the number of slots that each expert gets, and is at least 1.
namespace ballast::placement {

// Returns each expert's replica count. Every expert gets one slot, and each remaining slot goes to
// the expert with the highest load per replica, up to `max_replicas` for each.
std::vector<int> AllocateReplicas(Loads loads, int slots, int max_replicas);

// The busiest rank's load under the published baselines: greedy packing or, with more slots than
// experts, replication followed by packing. The latter may put an expert on one rank twice.
double GreedyPeak(Loads loads, int ranks, int slots);

// Returns a placement with exactly these replica counts, and no expert twice on a rank. It keeps as
// much as it can of `kept`, which may have fewer slots or none, and puts each missing replica on
// the lightest rank that has a free slot.
Placement Pack(Loads loads, std::span<const int> replicas, const Placement& kept);

// Renumbers the ranks of `packed`, so that many experts are where `current` has them.
Placement MatchRanks(const Placement& packed, const Placement& current, int experts);

// Reorders each rank of `planned`, so that an expert that stays on its rank keeps its slot.
Placement KeepSlots(const Placement& planned, const Placement& current, int experts);

}  // namespace ballast::placement
