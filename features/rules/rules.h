#pragma once

#include "features/job/job.h"

// The steps of `Resolve` that belong to no feature, in the order in which it takes them.
namespace ballast::features {

// Checks that the parallel sizes divide the ranks, the model and the batch.
void CheckRanks(Job& job);

// Checks the batch sizes and the overlap flags, and fills in `global-batch-size` and
// `ddp-bucket-size`.
void CheckBatches(Job& job);

// Checks the learning-rate schedule, and fills in `lr-decay-iters`. Under `num-epochs` it also
// fills in `train-iters`, once the facts have the data's size.
void CheckSchedule(Job& job);

// Checks the data flags, and that each split in use has enough tokens if the facts tell.
void CheckData(Job& job);

// Warns where this very job would train differently in Megatron or MindSpeed-LLM, or in some of
// their versions. It follows the features' rules. docs/migrating.md has the same list.
void WarnOfUpstreamDifferences(Job& job);

// Fills in `vocab-size`, `padded-vocab-size` and `eod-id`. Those that only the tokenizer's files
// can tell stay unset until the facts have them. The model's rules begin with it.
void CheckVocabulary(Job& job);

}  // namespace ballast::features
