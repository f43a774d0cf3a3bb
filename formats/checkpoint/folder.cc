#include "formats/checkpoint/folder.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/model_folder.h"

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
  const auto has = [&checkpoint](const char* name) { return Exists(checkpoint / name); };
  // Anyone may keep a metadata file beside the iter_ folders.
  const bool is_one = IterationOf(checkpoint) || checkpoint.filename() == "release";
  const bool found =
      std::ranges::any_of(std::array{"mp_rank_00", "mp_rank_00_000", "mp_rank_00_000_000",
                                     "common.pt", "__0_0.distcp"},
                          has) ||
      (is_one && (has(".metadata") || has("metadata.json")));
  if (!found || has(kManifestName)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s is a checkpoint of Megatron's, which Ballast neither reads nor touches. The route for "
      "its weights is a Hugging Face folder, which Megatron's converter writes; and --save needs a "
      "folder of its own.",
      Quoted(checkpoint.string())));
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

absl::StatusOr<Paths> ListCheckpoints(const fs::path& folder) {
  ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(folder));
  ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(folder / "release"));
  Paths found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IterationOf(entry->path())) continue;
    ABSL_RETURN_IF_ERROR(RefuseIfMegatrons(entry->path()));
    found.push_back(entry->path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return formats::FileError(folder, error.value());
  }
  std::ranges::sort(found, std::greater(), IterationOf);
  return found;
}

absl::StatusOr<Paths> CheckpointsAt(const fs::path& path) {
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
