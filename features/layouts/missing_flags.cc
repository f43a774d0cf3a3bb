#include "features/layouts/missing_flags.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace ballast::features::layouts {

namespace {

constexpr int kSequenceLength = 4096;
// A step then has enough micro-batches for a pipeline to be an option.
constexpr int kSamplesPerRank = 8;

}  // namespace

FlagChanges MissingFlags(const v1::JobSpec& spec, const v1::JobSpec& effective) {
  const v1::Args& args = effective.args();
  // A flag with a faulty value is named, and keeps its error.
  const auto lacks = [&spec](std::initializer_list<std::string_view> flags) {
    return std::ranges::none_of(flags, [&spec](auto flag) { return Names(spec, flag); });
  };
  FlagChanges flags;
  if (!args.has_seq_length() && lacks({"seq-length"})) {
    const int longest = args.max_position_embeddings();
    flags.Set("seq-length", longest > 0 ? std::min(longest, kSequenceLength) : kSequenceLength);
  }
  if (!args.has_global_batch_size() && lacks({"global-batch-size", "step-batch-size-schedule"})) {
    const int64_t samples = args.has_micro_batch_size() ? args.micro_batch_size() : kSamplesPerRank;
    flags.Set("global-batch-size", samples * effective.world_size());
  }
  if (!args.has_train_iters() && lacks({"train-iters", "train-samples", "num-epochs"}))
    flags.Set("train-iters", 100'000);
  if (!args.has_lr() && lacks({"lr"})) flags.Set("lr", "1e-4");
  if (!args.has_stage() && lacks({"mock-data", "data-path", "train-data-path", "valid-data-path",
                                  "test-data-path", "num-epochs"})) {
    flags.Set("mock-data");
  }
  return flags;
}

}  // namespace ballast::features::layouts
