#include "formats/checkpoint/folder.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/megatron/folder.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::string_view kIterationPrefix = "iter_";

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::Status RefuseIfMegatrons(const fs::path& checkpoint) {
  if (!megatron::IsCheckpoint(checkpoint)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s is a checkpoint of Megatron's, and Ballast never writes beside one. Keep "
                      "that folder for --load, and give --save a new one.",
                      Quoted(checkpoint.string())));
}

// Megatron's checkpoint that the path means, or an empty path if it means none. There is no falling
// back to an earlier step, since Megatron does not either.
absl::StatusOr<fs::path> MegatronCheckpointAt(const fs::path& path) {
  if (megatron::IsCheckpoint(path)) return path;
  ABSL_ASSIGN_OR_RETURN(Paths found, ListIterations(path));
  found.push_back(path / "release");
  const auto newest = std::ranges::find_if(found, megatron::IsCheckpoint);
  if (newest == found.end()) return fs::path();
  if (!Exists(path / kTrackerName)) return *newest;
  ABSL_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(path / kTrackerName, 64));
  const std::optional<int64_t> tracked = TrackedIteration(path);
  const std::string_view word = absl::StripAsciiWhitespace(text);
  fs::path named = path / (tracked ? IterationName(*tracked) : "release");
  if ((tracked || word == "release") && megatron::IsCheckpoint(named)) return named;
  return absl::FailedPreconditionError(
      absl::StrFormat("%s names %s, and there is no such checkpoint of Megatron's. Correct it, or "
                      "name an iter_ folder.",
                      Quoted((path / kTrackerName).string()), Quoted(word)));
}

absl::Status NoCheckpoint(const fs::path& path) {
  if (hugging_face::IsModelFolder(path)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s is a Hugging Face folder, not a checkpoint. Give a folder that --save wrote.",
        Quoted(path.string())));
  }
  if (Exists(path)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s holds no checkpoint. Give a folder that --save wrote, or one of its iter_ folders.",
        Quoted(path.string())));
  }
  return absl::NotFoundError(absl::StrFormat(
      "%s does not exist on this machine. Give a folder that --save wrote, or download a model "
      "into one with `hf download ORG/MODEL --local-dir FOLDER`.%s",
      Quoted(path.string()),
      ParseSwitch(path.filename().native()) ? " To load nothing, write --unset load." : ""));
}

}  // namespace

fs::path Resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path resolved = fs::weakly_canonical(path, ignored);
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::optional<int64_t> TrackedIteration(const fs::path& folder) {
  if (std::error_code ignored; !fs::is_regular_file(folder / kTrackerName, ignored))
    return std::nullopt;
  const absl::StatusOr<std::string> text = formats::ReadTextFile(folder / kTrackerName, 64);
  int64_t iteration = 0;
  return text.ok() && absl::SimpleAtoi(*text, &iteration) ? std::optional(iteration) : std::nullopt;
}

std::string IterationName(int64_t iteration) {
  return absl::StrFormat("%s%07d", kIterationPrefix, iteration);
}

std::optional<int64_t> IterationOf(const fs::path& checkpoint) {
  const std::string name = checkpoint.filename().string();
  int64_t iteration = 0;
  const bool named = name.starts_with(kIterationPrefix) &&
                     absl::SimpleAtoi(name.substr(kIterationPrefix.size()), &iteration) &&
                     name == IterationName(iteration);
  return named ? std::optional(iteration) : std::nullopt;
}

absl::StatusOr<Paths> ListIterations(const fs::path& folder) {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (IterationOf(entry->path())) found.push_back(entry->path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return formats::FileError(folder, error.value());
  }
  std::ranges::sort(found, std::greater(), IterationOf);
  return found;
}

absl::StatusOr<Paths> ListCheckpoints(const fs::path& folder) {
  ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(folder));
  ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(folder / "release"));
  ABSL_ASSIGN_OR_RETURN(Paths found, ListIterations(folder));
  for (const fs::path& one : found) ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(one));
  return found;
}

absl::StatusOr<Paths> CheckpointsAt(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const fs::path megatrons, MegatronCheckpointAt(path));
  if (!megatrons.empty()) return Paths{megatrons};
  ABSL_ASSIGN_OR_RETURN(Paths found, ListCheckpoints(path));
  if (found.empty() && Exists(path) &&
      (Exists(path / kManifestName) || IterationOf(Resolved(path)))) {
    return Paths{path};
  }
  if (found.empty()) return NoCheckpoint(path);
  // As in Megatron, editing the tracker picks an earlier checkpoint.
  const std::optional<int64_t> tracked = TrackedIteration(path);
  std::erase_if(found,
                [tracked](const fs::path& one) { return tracked && IterationOf(one) > tracked; });
  if (found.empty()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s names step %d, and there is no checkpoint that early. Correct it, or "
                        "name an iter_ folder.",
                        Quoted((path / kTrackerName).string()), *tracked));
  }
  return found;
}

}  // namespace ballast::checkpoint
