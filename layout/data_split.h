#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "layout/range.h"

namespace ballast::layout {

// The three parts of a data set. The values index the arrays in this file.
enum Split : int { kTrain = 0, kValidation = 1, kTest = 2 };

inline constexpr std::array<std::string_view, 3> kSplitNames = {"training", "validation", "test"};

using SplitShares = std::array<double, 3>;  // Each split's fraction. They add up to 1.

// Reads Megatron's `--split`: up to three weights, such as "969,30,1".
absl::StatusOr<SplitShares> ParseSplit(std::string_view text);

// Cuts `count` items into three adjacent ranges. Bounds round half to even, as in Megatron.
std::array<Range, 3> SplitRanges(const SplitShares& shares, int64_t count);

}  // namespace ballast::layout
