#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

// The errors of this folder. None is DataLoss, so no loader falls back to an earlier step.
namespace ballast::megatron {

// `what` is the rest of a sentence that starts with the file's name, and then the fix.
inline absl::Status Refusal(const std::filesystem::path& file, std::string_view what) {
  return absl::FailedPreconditionError(absl::StrCat(Quoted(file.string()), " ", what));
}

inline absl::Status Damaged(const std::filesystem::path& file, std::string_view what) {
  return Refusal(file, absl::StrCat(what, ". Copy the checkpoint again, or load an earlier step."));
}

// The optimizer's state cannot be taken, but the weights can. `why` is a clause.
inline absl::Status StateIsLeft(std::string_view why) { return absl::UnimplementedError(why); }

}  // namespace ballast::megatron
