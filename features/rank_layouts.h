#pragma once

#include <string>
#include <vector>

#include "ballast/v1/layouts.pb.h"
#include "features/memory_advice.h"
#include "features/resolve.h"

namespace ballast::features {

struct LayoutRequest {
  MemoryLimit limit;
  v1::SearchSettings search;
  v1::RateSettings rates;  // Those that are missing are assumed.
  // Only the first layout is wanted, soon, and nothing about a job that fits in none.
  bool is_advice = false;
};

struct Ranking {
  // The job under some valid layout, without a memory estimate. If it is invalid, or its model's
  // size is unknown, nothing has been searched.
  Resolution job;
  std::vector<v1::RankedLayout> layouts;  // Those that fit, fastest first.
  std::string why_none_fits;  // If none does: the lowest peak found, and what would lower it.
  v1::RateSettings rates;     // All that were assumed or given.
  // What would change with the micro-batch size, which has therefore stayed. It may be empty.
  std::string micro_batch_decides;
  bool is_complete = true;  // The search did not reach the limit on its work.
};

// Searches the layouts of a job's ranks. A layout's `flags` replace the job's own layout, which
// need not be valid, and change its results only by rounding. Its figures come from resolving the
// job with those flags. The work is bounded whatever the job. It is pure and thread-safe.
Ranking RankLayouts(const v1::JobSpec& spec, const v1::Facts& facts, const LayoutRequest& request);

}  // namespace ballast::features
