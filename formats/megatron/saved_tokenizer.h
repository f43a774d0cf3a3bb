#pragma once

#include <filesystem>
#include <optional>

#include "ballast/v1/plan.pb.h"
#include "formats/megatron/saved_args.h"

namespace ballast::megatron {

// A checkpoint only names its tokenizer's files. This looks for them at those paths if they are
// absolute, and then in the folder that holds the checkpoint.
std::optional<v1::TokenizerPatch> FindSavedTokenizer(const SavedArgs& saved,
                                                     const std::filesystem::path& checkpoint);

}  // namespace ballast::megatron
