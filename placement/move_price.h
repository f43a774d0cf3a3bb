#pragma once

#include <algorithm>

#include "placement/planner.h"

namespace ballast::placement {

// Returns the `PlannerOptions::move_price` for a trainer: the time of one move, amortized over the
// `steps` until the next plan. It models the machine instead of timing it, so that all ranks and
// all runs agree.
//
// `bytes_per_parameter` is what a rank sends for each parameter of a moved expert, and
// `rank_tokens` is the mean number of tokens that a rank's experts process in a step.
inline double MovePrice(double bytes_per_parameter, double rank_tokens, double steps) {
  // One core does about this many FLOPs while a 10 Gbit/s link sends one byte.
  constexpr double kFlopsPerByte = 100;
  // A token's forward and backward passes take this many FLOPs for each parameter of an expert.
  constexpr double kFlopsPerToken = 6;
  // The price is capped because a gain this large outlasts the next plan, however soon that comes.
  constexpr double kMaxPrice = 0.02;
  const double tokens = bytes_per_parameter * kFlopsPerByte / kFlopsPerToken;
  // Below the default, the planner would chase the prediction's noise.
  return std::clamp(tokens / std::max(1.0, rank_tokens * steps), PlannerOptions{}.move_price,
                    kMaxPrice);
}

}  // namespace ballast::placement
