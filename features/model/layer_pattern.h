#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ballast::features {

// Reads a 0 or 1 for each layer, in lists that +, * and parentheses combine as in Python. An
// error's message continues the flag's name.
absl::StatusOr<std::vector<bool>> ParseLayerList(std::string_view text, int layers);

// Reads `moe-layer-freq` into whether each layer has experts. N is every N-th layer from the first,
// and -1, as in MindSpeed-LLM, is all. Otherwise it is such a list.
absl::StatusOr<std::vector<bool>> ParseLayerPattern(std::string_view text, int layers);

}  // namespace ballast::features
