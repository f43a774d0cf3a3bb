#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/tokens.h"
#include "layout/random_key.h"
#include "layout/range.h"

namespace ballast::data {

// Documents are shuffled within windows of this many. A window covers the same tokens in any order,
// so a position is found by reading that window of the index, and not the whole.
inline constexpr int64_t kShuffledDocuments = 4096;

// Where the tokens lie that are at `wanted` once the documents of `split` are shuffled. Each key
// gives other windows, and another order in each. It returns nothing if the index is damaged there.
std::optional<std::vector<layout::Range>> ShuffledRuns(const Tokens& tokens, layout::Range split,
                                                       layout::RandomKey key, layout::Range wanted);

}  // namespace ballast::data
