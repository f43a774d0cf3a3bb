#pragma once

namespace ballast::checkpoint {

// A frozen model that checkpoints need, which is kept once beside them: the base of LoRA's
// adapters, or DPO's reference. It is a Hugging Face folder, a PEFT folder or a checkpoint, like
// its source. Its name is its role and a fingerprint of its weights, such as
// "base-0123456789abcdef", so that a change is noticed even where a hard link lets one through.

inline constexpr std::string_view kBaseRole = "base";
inline constexpr std::string_view kReferenceRole = "reference";

// A checkpoint's fingerprint is its digest. A folder's covers its config, and its files' sizes and
// 64 evenly spread blocks of each.
absl::StatusOr<std::string> KeptName(std::string_view role, const std::filesystem::path& model);

// Fills a new folder with a model. Its weights' files are hard links, or else copies.
absl::Status LinkOrCopyModel(const std::filesystem::path& model,
                             const std::filesystem::path& folder,
                             const std::function<void()>& on_progress);

// The folder of that name beside a checkpoint, or an empty path for an empty name. It is an error
// if the folder is gone or has changed, and no earlier checkpoint would help then.
absl::StatusOr<std::filesystem::path> FindKept(const std::filesystem::path& checkpoint,
                                               const std::string& name);

}  // namespace ballast::checkpoint
