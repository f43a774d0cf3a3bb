#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "formats/files/named_files.h"

namespace ballast::formats {

// The tokenizer's files as they are, with its settings and chat templates, under the names that a
// Hugging Face folder has for them. It is empty for a tokenizer without files.
absl::StatusOr<NamedFiles> CopyTokenizer(const v1::TokenizerPatch& patch);

// `patch`, with its paths pointing into a folder that holds such a copy.
absl::StatusOr<v1::TokenizerPatch> WithCopyAt(const std::filesystem::path& folder,
                                              v1::TokenizerPatch patch);

// Says how two tokenizers with files differ in their ids, as in "id 5 is 'a', and was 'b'". It is
// empty if they do not, whatever their settings and however their files are laid out.
absl::StatusOr<std::string> TokenizerDifference(const v1::TokenizerPatch& now,
                                                const v1::TokenizerPatch& before);

}  // namespace ballast::formats
