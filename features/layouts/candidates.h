#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "features/layouts/layout.h"

namespace ballast::features::layouts {

// What a layout has to divide, and what the job's rules let it use.
struct SearchSpace {
  int world = 1;
  // The job's effective flags, with its global batch size.
  v1::Args args;
  int batch_divisor = 1;  // It divides the global batch size of every step.
  // The flags whose sizes stay as `args` has them.
  std::vector<std::string> kept;
  bool needs_sharded_optimizer = false;
  bool may_reuse_fp32_param = false;
  bool may_recompute_activation = false;
  bool may_learn_order = false;
  bool overlap_pays = false;  // Computation hides some of the traffic that runs beside it.

  bool Keeps(std::string_view flag) const;
};

// Whether several ranks hold the same share of the layers' large matrices, which sharding divides.
bool HasReplicas(const SearchSpace& space, const Layout& layout);

// The numbers of pipeline stages to try, in ascending order.
std::vector<int> StageCounts(const SearchSpace& space);

// Every choice of TP, sequence parallelism, CP, EP, micro-batch size and sharding that divides the
// job under this split, to which the result points. None of them recomputes anything.
std::vector<Layout> Candidates(const SearchSpace& space, const StageSplit& split);

}  // namespace ballast::features::layouts
