#pragma once

#include <span>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "features/layouts/layout.h"
#include "features/layouts/weights.h"

namespace ballast::features::layouts {

// Shares `costs.size()` layers among the stages so that the slowest stage is fast. The last stage
// also has `output_cost`. Each count is a multiple of `chunks`, which must divide the layers. It
// begins with shares as even as can be, and keeps them unless it finds faster ones.
std::vector<int> BalanceStages(std::span<const double> costs, double output_cost, int stages,
                               int chunks);

// The most even split of the job's layers, with one model chunk on each stage.
StageSplit EvenSplit(const v1::Args& args, int stages);

// The splits that are worth trying for so many stages: for each number of model chunks, the most
// even one, and a faster one if there is any.
std::vector<StageSplit> SplitsOf(const v1::Args& args, const layout::ModelShape& shape,
                                 const ModelWeights& weights, int stages);

}  // namespace ballast::features::layouts
