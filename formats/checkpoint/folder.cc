#include "formats/checkpoint/folder.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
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

// Follows symbolic links. The path need not exist.
fs::path Resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path resolved = fs::weakly_canonical(path, ignored);
  return resolved.has_filename() ? resolved : resolved.parent_path();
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

std::optional<int64_t> TrackedIteration(const fs::path& folder) {
  const absl::StatusOr<std::string> text = formats::ReadTextFile(folder / kTrackerName, 64);
  int64_t iteration = 0;
  return text.ok() && absl::SimpleAtoi(*text, &iteration) ? std::optional(iteration) : std::nullopt;
}

absl::Status NoCheckpoint(const fs::path& path) {
  if (hugging_face::IsModelFolder(path)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s is a Hugging Face folder, not a checkpoint. Give a folder that --save wrote.",
        Quoted(path.string())));
  }
  return {Exists(path) ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kNotFound,
          absl::StrFormat("%s %s. Give a folder that --save wrote, or one of its iter_ folders.",
                          Quoted(path.string()),
                          Exists(path) ? "holds no checkpoint" : "does not exist")};
}

// Whether this job wrote one of `saved`. It is an error if another has continued the run since.
absl::StatusOr<bool> HasOwnCheckpoint(const StartRequest& request, const Paths& saved) {
  std::string later_job;
  for (const fs::path& checkpoint : request.attempt > 0 ? saved : Paths()) {
    const absl::StatusOr<v1::CheckpointManifest> manifest = ReadManifest(checkpoint);
    if (!manifest.ok()) continue;
    if (manifest->job_id() != request.job_id) {
      later_job = manifest->job_id();
      continue;
    }
    if (later_job.empty() && manifest->attempt() <= request.attempt) return true;
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has gone on with the run in %s. Follow that one.",
        later_job.empty() ? "A later attempt" : absl::StrCat("Job ", Printable(later_job)),
        Quoted(request.save.string())));
  }
  return false;
}

absl::Status WouldOverwrite(const StartRequest& request, const Paths& saved) {
  return absl::AlreadyExistsError(absl::StrFormat(
      "--save %s holds another run's checkpoints, up to %s. To go on with that run, give the same "
      "folder to --load%s. Otherwise give --save a new one.",
      Quoted(request.save.string()), saved.front().filename().string(),
      request.finetune ? " and remove --finetune" : ""));
}

absl::StatusOr<Start> ContinueInPlace(const StartRequest& request, Paths saved) {
  const std::string folder = Quoted(request.save.string());
  if (saved.empty()) {
    // A tracker file without checkpoints shows that they have been deleted.
    if (request.must_load || Exists(request.save / kTrackerName)) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s should hold a checkpoint, and has none. Restore it, or to start "
                          "again give --load and "
                          "--save a new folder, without --exit-on-missing-checkpoint.",
                          folder));
    }
    return Start{.note = absl::StrCat(folder, " has no checkpoint yet, so the job starts fresh.")};
  }
  if (request.finetune) return WouldOverwrite(request, saved);
  Start start{.candidates = std::move(saved), .in_save = true};
  if (const std::optional<int64_t> tracked = TrackedIteration(request.save);
      tracked && tracked < IterationOf(start.candidates.front())) {
    start.note = absl::StrFormat(
        "%s names step %d, but the job goes on from the newest. To go back, give --load that iter_ "
        "folder and --save a new one.",
        kTrackerName, *tracked);
  }
  return start;
}

}  // namespace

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
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s names step %d, and there is no checkpoint that early. Correct it, or name "
        "an iter_ folder.",
        Quoted((path / kTrackerName).string()), *tracked));
  }
  return found;
}

absl::StatusOr<Start> ChooseStart(const StartRequest& request) {
  ABSL_ASSIGN_OR_RETURN(Paths saved,
                        request.save.empty() ? Paths() : ListCheckpoints(request.save));
  ABSL_ASSIGN_OR_RETURN(const bool has_own, HasOwnCheckpoint(request, saved));
  if (has_own || request.has_saved) {
    return ContinueInPlace({.save = request.save, .must_load = true}, std::move(saved));
  }
  if (!request.load.empty() && !request.save.empty()) {
    const fs::path load = Resolved(request.load);
    if (load == Resolved(request.save) && saved.empty() && hugging_face::IsModelFolder(load)) {
      return absl::AlreadyExistsError(
          "--save is the Hugging Face folder of --load. Give it a new one.");
    }
    if (load == Resolved(request.save) || (!saved.empty() && load == Resolved(saved.front()))) {
      return ContinueInPlace(request, std::move(saved));
    }
  }
  if (!saved.empty()) return WouldOverwrite(request, saved);
  if (request.load.empty()) return Start{};
  if (hugging_face::IsModelFolder(request.load)) return Start{.candidates = {request.load}};
  ABSL_ASSIGN_OR_RETURN(Paths candidates, CheckpointsAt(request.load));
  Start start{.candidates = std::move(candidates)};
  if (const std::optional<int64_t> tracked = TrackedIteration(request.load);
      tracked && tracked != IterationOf(start.candidates.front())) {
    start.note = absl::StrFormat("%s names step %d, which is not there, so the job starts from %s.",
                                 kTrackerName, *tracked, Quoted(start.candidates.front().string()));
  }
  return start;
}

absl::Status AllDamaged(const Start& start, const std::vector<std::string>& causes) {
  const fs::path& newest = start.candidates.front();
  const bool one = start.candidates.size() == 1;
  return absl::DataLossError(absl::StrFormat(
      "%s %s is damaged. %s Restore one from a backup, or give --load and --save other folders.",
      one ? "The checkpoint" : "Every checkpoint in",
      Quoted((one ? newest : newest.parent_path()).string()),
      Shortened(absl::StrJoin(causes, " "), 1200)));
}

}  // namespace ballast::checkpoint
