#include "features/model/windows.h"

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "features/model/layer_pattern.h"
#include "features/model/layers.h"

namespace ballast::features {

namespace {

// It is 0 for no window. Megatron's -1 is an unbounded side.
absl::StatusOr<int> WindowKeys(const v1::Args& args) {
  constexpr int kMostBefore = 1 << 30;
  if (!args.has_window_size()) return 0;
  const std::vector<std::string_view> sides =
      absl::StrSplit(args.window_size(), absl::ByAnyChar("()[], "), absl::SkipEmpty());
  int before = 0;
  int after = 0;
  if (sides.size() != 2 || !absl::SimpleAtoi(sides[0], &before) ||
      !absl::SimpleAtoi(sides[1], &after) || before < -1 || before > kMostBefore) {
    return absl::InvalidArgumentError(
        "cannot be read. For a window of W tokens give W - 1 and 0, such as 4095,0.");
  }
  if (after == 0) return before + 1;
  return absl::InvalidArgumentError(
      "lets a token see later ones, and Ballast's attention is causal. Make the second number 0.");
}

// For each of `num-layers`, and then for each prediction module.
absl::StatusOr<std::vector<bool>> WindowPattern(const v1::Args& args) {
  int period = 0;
  const bool is_periodic = absl::SimpleAtoi(args.window_attn_skip_freq(), &period) && period > 0;
  absl::StatusOr<std::vector<bool>> pattern = std::vector<bool>(args.num_layers(), true);
  if (is_periodic) {
    for (int layer = period; layer <= args.num_layers(); layer += period)
      (*pattern)[layer - 1] = false;
  } else if (args.has_window_attn_skip_freq()) {
    pattern = ParseLayerList(args.window_attn_skip_freq(), args.num_layers());
  }
  // Megatron numbers the modules' layers from 1 again.
  for (int module = 0; pattern.ok() && !pattern->empty() && module < args.mtp_num_layers();
       ++module)
    pattern->push_back((*pattern)[module % args.num_layers()]);
  return pattern;
}

}  // namespace

Windows WindowsOf(const v1::Args& args) {
  const int keys = WindowKeys(args).value_or(0);
  const absl::StatusOr<std::vector<bool>> pattern = WindowPattern(args);
  if (keys == 0 || !pattern.ok()) return {};
  const std::vector<LayerKind> kinds = LayerKinds(args);
  Windows windows{.keys = keys};
  for (int index = 0, layer = 0; index < std::ssize(*pattern); ++index) {
    if (index < std::ssize(kinds) && kinds[index] == LayerKind::kEmpty) continue;
    ++layer;
    if ((*pattern)[index]) windows.layers.push_back(layer);
  }
  return windows.layers.empty() ? Windows() : windows;
}

void CheckWindows(Job& job) {
  const v1::Args& args = job.args();
  job.WarnIfIdle({"window-attn-skip-freq", "window-rotary-base"}, args.has_window_size(),
                 "window-size");
  job.WarnIfIdle({"window-rotary-base"},
                 args.position_embedding_type() == "rope" || !args.has_window_size(),
                 "position-embedding-type", "rope");
  if (const absl::StatusOr<int> keys = WindowKeys(args); !keys.ok()) {
    job.Error({"window-size"}, absl::StrCat("--window-size ", Quoted(args.window_size()), " ",
                                            keys.status().message()));
  }
  if (const auto pattern = WindowPattern(args); args.has_window_size() && !pattern.ok()) {
    job.Error({"window-attn-skip-freq", "num-layers"},
              absl::StrCat("--window-attn-skip-freq ", pattern.status().message()));
  }
}

}  // namespace ballast::features
