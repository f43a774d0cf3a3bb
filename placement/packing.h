#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

// Builds whole placements, heaviest expert first. `copies` is a count for each expert.
namespace ballast::placement {

std::vector<int> CopiesIn(const Placement& placement, int experts);

// Each expert's load, split evenly among its copies.
std::vector<double> CopyLoads(Loads loads, std::span<const int> copies);

// Gives each slot beyond one per expert to the highest load per copy, up to `most` copies each.
std::vector<int> Replicate(Loads loads, int slots, int most);

// The busiest rank's load under the published baselines: greedy, or with more slots than experts
// replicate+pack, which may put two copies on one rank.
double GreedyPeak(Loads loads, int ranks, int slots);

// A placement with exactly these copies, none twice on a rank. It keeps what it can of `kept`,
// which may have fewer slots or none, and puts each missing copy on the lightest rank with room.
Placement Pack(Loads loads, std::span<const int> copies, const Placement& kept);

// Renumbers the ranks of `packed`, so that many experts are where `current` has them.
Placement MatchRanks(const Placement& packed, const Placement& current, int experts);

// Reorders each rank of `planned`, so that an expert that stays on its rank keeps its slot.
Placement KeepSlots(const Placement& planned, const Placement& current, int experts);

}  // namespace ballast::placement
