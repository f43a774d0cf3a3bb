#pragma once

#include "features/job/job.h"

// The steps of `Resolve` that belong to no feature, in the order in which it takes them.
namespace ballast::features {

// Parses `extra_args`, checks each flag against its declaration, and fills in defaults.
void ReadFlags(const v1::JobSpec& spec, Job& job);

// Whether the parallel sizes divide the ranks, the model and the batch.
void CheckRanks(Job& job);

// Batch sizes and overlap.
void CheckBatches(Job& job);

void CheckSchedule(Job& job);

void CheckData(Job& job);

// Fills in `vocab-size`, `padded-vocab-size` and `eod-id`. Those that only the tokenizer's files
// can tell stay unset until the facts have them. The model's rules begin with it.
void CheckVocabulary(Job& job);

}  // namespace ballast::features
