#pragma once

#include <algorithm>

#include "placement/planner.h"

namespace ballast::placement {

// `PlannerOptions::move_price` for a trainer: the time of one move, spread over the steps until the
// next plan. It uses a model of the machine and no clock, so that all ranks and all runs agree.
//
// `bytes_per_parameter` is what one rank sends of an expert. `rank_tokens` is a step's mean.
inline double MovePrice(double bytes_per_parameter, double rank_tokens, double steps) {
  // About one core's arithmetic over one 10 Gbit/s link.
  constexpr double kOperationsPerByte = 100;
  // A token's forward and backward pass through an expert, for each parameter.
  constexpr double kOperationsPerToken = 6;
  // A gain this large does not end with the next plan, however soon that comes.
  constexpr double kMostPrice = 0.02;
  const double tokens = bytes_per_parameter * kOperationsPerByte / kOperationsPerToken;
  // Below the default, the planner would chase the prediction's noise.
  return std::clamp(tokens / std::max(1.0, rank_tokens * steps), PlannerOptions{}.move_price,
                    kMostPrice);
}

}  // namespace ballast::placement
