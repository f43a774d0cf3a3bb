#include "formats/checkpoint/start.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/hugging_face/model_folder.h"

namespace ballast::checkpoint {
namespace {

using Checkpoints = std::vector<std::filesystem::path>;

// Whether this job wrote one of `saved`. It is an error if another has continued the run since.
absl::StatusOr<bool> HasOwnCheckpoint(const StartRequest& request, const Checkpoints& saved) {
  std::string later_job;
  for (const std::filesystem::path& checkpoint : request.attempt > 0 ? saved : Checkpoints()) {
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

absl::Status WouldOverwrite(const StartRequest& request, const Checkpoints& saved) {
  return absl::AlreadyExistsError(absl::StrFormat(
      "--save %s holds another run's checkpoints, up to %s. To go on with that run, give the same "
      "folder to --load%s. Otherwise give --save a new one.",
      Quoted(request.save.string()), saved.front().filename().string(),
      request.finetune ? " and remove --finetune" : ""));
}

// The folder or checkpoint that `load` and `step` name together.
std::filesystem::path Target(const StartRequest& request) {
  const std::filesystem::path load = Resolved(request.load);
  return request.step > 0 && IterationOf(load) != request.step ? load / IterationName(request.step)
                                                               : load;
}

absl::Status NoSuchStep(const std::filesystem::path& target) {
  ABSL_ASSIGN_OR_RETURN(const Checkpoints found, ListIterations(target.parent_path()));
  std::vector<int64_t> steps;
  for (const std::filesystem::path& one : found) steps.push_back(IterationOf(one).value_or(0));
  return absl::FailedPreconditionError(
      absl::StrFormat("%s has no %s. Name a step that it has, if any: %s.",
                      Quoted(target.parent_path().string()), target.filename().string(),
                      steps.empty() ? "none" : Shortened(absl::StrJoin(steps, ", "), 200)));
}

absl::StatusOr<Start> StartInEmptySave(const StartRequest& request) {
  const std::string folder = Quoted(request.save.string());
  if (hugging_face::IsModelFolder(request.save)) {
    return absl::AlreadyExistsError(
        "--save is the Hugging Face folder of --load. Give it a new one.");
  }
  // A tracker file without checkpoints shows that they have been deleted.
  if (std::error_code ignored;
      request.must_load || std::filesystem::exists(request.save / kTrackerName, ignored)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s should hold a checkpoint, and has none. Restore it, or to start again give --load and "
        "--save a new folder, without --exit-on-missing-checkpoint.",
        folder));
  }
  return Start{.note = absl::StrCat(folder, " has no checkpoint yet, so the job starts fresh.")};
}

// A step that the job names has no substitute. The tracker file's has the ones before it.
absl::StatusOr<Start> StartFrom(const StartRequest& request) {
  if (request.step > 0) {
    const std::filesystem::path target = Target(request);
    std::error_code ignored;
    if (std::filesystem::exists(request.load, ignored) && !std::filesystem::exists(target, ignored))
      return NoSuchStep(target);
    ABSL_ASSIGN_OR_RETURN(Checkpoints candidates, CheckpointsAt(target));
    return Start{.candidates = std::move(candidates)};
  }
  if (hugging_face::IsModelFolder(request.load)) return Start{.candidates = {request.load}};
  ABSL_ASSIGN_OR_RETURN(Checkpoints candidates, CheckpointsAt(request.load));
  Start start{.candidates = std::move(candidates)};
  if (const std::optional<int64_t> tracked = TrackedIteration(request.load);
      tracked && tracked != IterationOf(start.candidates.front())) {
    start.note = absl::StrFormat("%s names step %d, which is not there, so the job starts from %s.",
                                 kTrackerName, *tracked, Quoted(start.candidates.front().string()));
  }
  return start;
}

absl::StatusOr<Start> ContinueInPlace(const StartRequest& request, const Checkpoints& saved) {
  if (request.finetune) return WouldOverwrite(request, saved);
  ABSL_ASSIGN_OR_RETURN(Start start, StartFrom(request));
  start.in_save = true;
  const int64_t step = IterationOf(Resolved(start.candidates.front())).value_or(INT64_MAX);
  std::ranges::copy_if(
      saved, std::back_inserter(start.abandoned),
      [step](const std::filesystem::path& one) { return IterationOf(one) > step; });
  if (start.abandoned.empty()) return start;
  start.note = absl::StrFormat("The job goes back to step %d, and sets aside %s in %s.", step,
                               Plural(std::ssize(start.abandoned), "later checkpoint"),
                               Quoted(request.save.string()));
  return start;
}

}  // namespace

absl::StatusOr<Start> ChooseStart(const StartRequest& request) {
  ABSL_ASSIGN_OR_RETURN(Checkpoints saved,
                        request.save.empty() ? Checkpoints() : ListCheckpoints(request.save));
  ABSL_ASSIGN_OR_RETURN(const bool has_own, HasOwnCheckpoint(request, saved));
  if (has_own || request.has_saved) {
    if (saved.empty()) return StartInEmptySave({.save = request.save, .must_load = true});
    return Start{.candidates = std::move(saved), .in_save = true};
  }
  if (!request.load.empty() && !request.save.empty()) {
    const std::filesystem::path save = Resolved(request.save);
    const std::filesystem::path target = Target(request);
    if (target == save && saved.empty()) return StartInEmptySave(request);
    const bool is_in_save = target == save || (target.parent_path() == save && IterationOf(target));
    if (is_in_save && !saved.empty()) return ContinueInPlace(request, saved);
  }
  if (!saved.empty()) return WouldOverwrite(request, saved);
  return request.load.empty() ? Start{} : StartFrom(request);
}

std::string NamedStart(const StartRequest& request) {
  if (request.load.empty()) return "";
  const std::filesystem::path target = Target(request);
  return target == Resolved(request.save) && !request.finetune ? "" : Printable(target.string());
}

std::vector<std::string> EarlierStarts(const v1::CheckpointManifest& manifest) {
  const v1::Args& args = manifest.args();
  // Release 0.1.0 wrote neither an index nor a list, and knows only of its last job.
  if (manifest.has_index()) return {manifest.started_from().begin(), manifest.started_from().end()};
  const std::string start =
      NamedStart({.save = args.save(), .load = args.load(), .finetune = args.finetune()});
  return std::vector<std::string>(start.empty() ? 0 : 1, start);
}

bool MayBeRerun(const StartRequest& request) {
  if (request.save.empty() || NamedStart(request).empty()) return false;
  for (const std::filesystem::path& one : ListCheckpoints(request.save).value_or(Checkpoints())) {
    const absl::StatusOr<v1::CheckpointManifest> manifest = ReadManifest(one);
    if (manifest.ok()) return std::ranges::count(EarlierStarts(*manifest), NamedStart(request)) > 0;
  }
  return false;
}

absl::Status AllDamaged(const Start& start, const std::vector<std::string>& causes) {
  const std::filesystem::path& newest = start.candidates.front();
  const bool one = start.candidates.size() == 1;
  return absl::DataLossError(absl::StrFormat(
      "%s %s is damaged. %s Restore one from a backup, or give --load and --save other folders.",
      one ? "The checkpoint" : "Every checkpoint in",
      Quoted((one ? newest : newest.parent_path()).string()),
      Shortened(absl::StrJoin(causes, " "), 1200)));
}

}  // namespace ballast::checkpoint
