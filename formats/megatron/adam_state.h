#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/megatron/archive.h"
#include "formats/megatron/pickle.h"

// What the two formats' optimizers have in common.
namespace ballast::megatron {

// The state dicts of the dense and of the expert optimizer, or of the only one.
std::vector<const Value*> ChainedOptimizers(const Value& optimizer);

// The dict with `state` and `param_groups`, which an optimizer for bf16 wraps in its own.
const Value& InnerOptimizer(const Value* optimizer);

// Adam's count of steps, or `StateIsLeft`. `optimizer` is from the pickle at `place`.
absl::StatusOr<int64_t> AdamSteps(const Value& optimizer, OpenArchives& archives,
                                  const ArchivePlace& place);

struct BucketSlot {
  size_t bucket = 0;
  int64_t offset = 0;
};

// Where the distributed optimizer puts parameters of these sizes, which are in the model's order:
// the last one first, and each at a multiple of 64. Nothing unless they fill the buckets exactly.
std::optional<std::vector<BucketSlot>> PlaceInBuckets(std::span<const int64_t> parameters,
                                                      std::span<const int64_t> buckets);

}  // namespace ballast::megatron
