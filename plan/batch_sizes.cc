#include "plan/batch_sizes.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "layout/range.h"

namespace ballast::plan {

namespace {

constexpr int64_t kMaxPhases = 1 << 12;
constexpr double kMaxCount = 1e15;

std::vector<std::string> Words(const google::protobuf::RepeatedPtrField<std::string>& values) {
  return absl::StrSplit(absl::StrJoin(values, " "), absl::ByAnyChar(" ,\t\n"), absl::SkipEmpty());
}

// As in Megatron, a number may end in K, M, B or T, and its fraction is then dropped.
std::optional<int64_t> CountOf(std::string_view word) {
  const size_t suffix = word.empty()
                            ? std::string::npos
                            : std::string_view("KMBT").find(absl::ascii_toupper(word.back()));
  if (suffix != std::string::npos) word.remove_suffix(1);
  double value = 0;
  if (!absl::SimpleAtod(word, &value)) return std::nullopt;
  if (suffix != std::string::npos) value *= std::pow(1000, suffix + 1);
  return value >= 0 && value <= kMaxCount ? std::optional(static_cast<int64_t>(value))
                                          : std::nullopt;
}

absl::Status TooManyPhases() {
  return absl::InvalidArgumentError(
      absl::StrFormat("has more than %d batch sizes. Use fewer.", kMaxPhases));
}

absl::StatusOr<BatchSchedule> StepSchedule(const v1::Args& args) {
  const std::vector<std::string> words = Words(args.step_batch_size_schedule());
  if (std::ssize(words) > kMaxPhases) return TooManyPhases();
  std::vector<BatchSchedule::Phase> phases;
  for (const std::string& word : words) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(word, absl::MaxSplits(':', 1));
    const std::optional<int64_t> tokens = CountOf(sides.first);
    const std::optional<int64_t> size = CountOf(sides.second);
    if (!tokens || !size || *size < 1 || *size > INT32_MAX) {
      return absl::InvalidArgumentError(
          "is not a list of TOKENS:SIZE with sizes of at least 1. Write it as 0:768 250B:1536.");
    }
    phases.push_back({*tokens / std::max(1, args.seq_length()), *size});
  }
  std::ranges::stable_sort(phases, {}, &BatchSchedule::Phase::first_sample);
  if (phases.empty() || phases.front().first_sample > 0)
    return absl::InvalidArgumentError("has no size for the start. Add one, as in 0:768.");
  if (std::ranges::adjacent_find(phases, {}, &BatchSchedule::Phase::first_sample) != phases.end()) {
    return absl::InvalidArgumentError(
        "has two thresholds within one sample. They count tokens, so set them further apart.");
  }
  return BatchSchedule{std::move(phases)};
}

absl::StatusOr<BatchSchedule> Ramp(const v1::Args& args) {
  std::vector<int64_t> numbers;
  for (const std::string& word : Words(args.rampup_batch_size()))
    numbers.push_back(CountOf(word).value_or(-1));
  if (numbers.size() != 3 || numbers[0] < 1 || numbers[1] < 1 || numbers[2] < 0) {
    return absl::InvalidArgumentError(
        "is not a first size, a step and a number of samples. Write it as 16 8 300000.");
  }
  const int64_t growth = args.global_batch_size() - numbers[0];
  if (growth < 0 || growth % numbers[1] != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("does not reach --global-batch-size %d from %d in steps of %d. Change one "
                        "of the three.",
                        args.global_batch_size(), numbers[0], numbers[1]));
  }
  const int64_t increases = growth / numbers[1];
  if (increases >= kMaxPhases) return TooManyPhases();
  BatchSchedule schedule{{{0, numbers[0]}}};
  for (int64_t i = 1; i <= increases; ++i) {
    const int64_t first = layout::CeilDiv(i * numbers[2], increases);
    if (schedule.phases.back().first_sample == first) schedule.phases.pop_back();
    schedule.phases.push_back({first, numbers[0] + i * numbers[1]});
  }
  return schedule;
}

}  // namespace

int64_t StepsOfSamples(const v1::Args& args, const BatchSchedule& batches, int64_t consumed,
                       int64_t total) {
  const int64_t steps = std::min(batches.StepsToReach(consumed, total), int64_t{1} << 31);
  const bool passes = steps > 0 && batches.Advance(consumed, steps) > total;
  return passes && !args.rampup_batch_size().empty() ? steps - 1 : steps;
}

absl::StatusOr<BatchSchedule> BatchScheduleOf(const v1::Args& args) {
  if (!args.step_batch_size_schedule().empty()) return StepSchedule(args);
  if (!args.rampup_batch_size().empty()) return Ramp(args);
  return BatchSchedule{{{0, std::max(1, args.global_batch_size())}}};
}

}  // namespace ballast::plan
