#pragma once

#include <vector>

#include "plan/config/optimizer.h"
#include "worker/trainer/optim/state_view.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

// The memory of the master weights and of the optimizer's arrays, for all that this rank updates.
// That of an offloaded bucket is pinned on the host.
class OptimizerState {
 public:
  // The master weights, and any array that holds weights, start equal to the store's weights.
  OptimizerState(const params::ParameterStore& store, const OptimizerConfig& config);

  // `range` lies in `segment.owned`. An 8-bit array is left out unless the range starts on a block
  // of `layout::kBlockElements`, since a block's elements share a base (layout/state_format.h).
  StateView View(const layout::Segment& segment, layout::Range range) const;

 private:
  // Makes one allocation for each array, over all the segments that are offloaded or are not.
  void Allocate(const OptimizerConfig& config, bool offloaded);

  const params::ParameterStore& store_;
  std::vector<StateView> by_segment_;  // Each has no weight and no gradient.
};

}  // namespace ballast::optim
