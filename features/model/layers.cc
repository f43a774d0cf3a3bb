#include "features/model/layers.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "features/model/layer_pattern.h"

namespace ballast::features {

absl::StatusOr<std::vector<bool>> EmptyLayers(const v1::Args& args) {
  std::vector<bool> empty(args.num_layers());
  for (const std::string_view word :
       absl::StrSplit(args.noop_layers(), absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    int layer = 0;
    if (!absl::SimpleAtoi(word, &layer) || layer < 0 || layer >= args.num_layers()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--noop-layers names %s, which is not one of the %d layers. List them "
                          "from 0, such as 0,%d.",
                          Quoted(word), args.num_layers(), args.num_layers() - 1));
    }
    empty[layer] = true;
  }
  if (std::ranges::count(empty, false) > 0) return empty;
  return absl::InvalidArgumentError("--noop-layers leaves no layer. Name fewer.");
}

std::vector<LayerKind> LayerKinds(const v1::Args& args) {
  const int layers = args.num_layers();
  const std::vector<bool> empty = EmptyLayers(args).value_or(std::vector(layers, false));
  const std::vector<bool> chosen =
      ParseLayerPattern(args.moe_layer_freq(), layers).value_or(std::vector(layers, true));
  std::vector<LayerKind> kinds(layers, LayerKind::kDense);
  for (int layer = 0; layer < layers; ++layer) {
    if (args.has_num_experts() && chosen[layer] && layer >= args.first_k_dense_replace()) {
      kinds[layer] = LayerKind::kExperts;
    }
    if (empty[layer]) kinds[layer] = LayerKind::kEmpty;
  }
  return kinds;
}

}  // namespace ballast::features
