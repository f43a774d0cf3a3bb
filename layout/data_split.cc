#include "layout/data_split.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace ballast::layout {

absl::StatusOr<SplitShares> ParseSplit(std::string_view text) {
  // Launch scripts often leave quotes around the value.
  const std::vector<std::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar(",/ '\""), absl::SkipEmpty());
  SplitShares shares{};
  bool valid = words.size() <= shares.size();
  double total = 0;
  for (size_t i = 0; valid && i < words.size(); ++i) {
    valid = absl::SimpleAtod(words[i], &shares[i]) && shares[i] >= 0;
    total += shares[i];
  }
  if (!valid || !std::isfinite(total) || shares[kTrain] <= 0) {
    return absl::InvalidArgumentError(
        "Give up to three weights, for training, validation and test, such as 969,30,1. The first "
        "must be above 0.");
  }
  for (double& share : shares) share /= total;
  return shares;
}

std::array<Range, 3> SplitRanges(const SplitShares& shares, int64_t count) {
  const auto bound = [count](double share) {
    return std::min<int64_t>(count, std::llrint(share * static_cast<double>(count)));
  };
  const int64_t first = bound(shares[kTrain]);
  const int64_t second = bound(shares[kTrain] + shares[kValidation]);
  return {Range{0, first}, Range{first, second}, Range{second, count}};
}

}  // namespace ballast::layout
