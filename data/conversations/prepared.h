#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/conversations/records.h"
#include "plan/data.h"

namespace ballast::data {

// MindSpeed-LLM's files for tuning, which `ballast preprocess` writes too. Each column is an
// indexed pair PREFIX_packed_COLUMN_document, with a sequence for each record. A label stands at
// its own token's place, and is that token or `kNoLabel`.

inline constexpr int32_t kNoLabel = -100;

// The columns in the order of a record's samples: each one's ids, and then its labels. A single
// sample also has an attention mask, which may number the samples that upstream has packed.
std::vector<std::string> PreparedColumns(const std::string& prefix, bool pairs);

// The prefix that a path means, if such files of either kind are there. It may be one of them.
std::optional<std::string> PreparedPrefix(const std::string& path);

absl::StatusOr<std::unique_ptr<Records>> OpenPrepared(const std::string& prefix,
                                                      const DataConfig& config, Tally& tally);

}  // namespace ballast::data
