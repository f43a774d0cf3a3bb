#include "worker/trainer/checkpoint/loader.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "plan/read.h"
#include "worker/trainer/checkpoint/agreement.h"
#include "worker/trainer/checkpoint/restore.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

class Loader {
 public:
  Loader(const v1::Assignment& assignment, const distributed::ProcessGroup& world,
         trainer::Engine& engine, const std::function<void(std::string_view)>& log)
      : plan_(assignment.plan()),
        patch_(PatchOrEmpty(plan_, v1::Patch::kCheckpointLoader).checkpoint_loader()),
        request_{
            .save = PatchOrEmpty(plan_, v1::Patch::kCheckpointWriter).checkpoint_writer().folder(),
            .load = patch_.folder(),
            .finetune = patch_.weights_only(),
            .must_load = patch_.must_exist(),
            .job_id = assignment.id().job_id(),
            .attempt = assignment.id().attempt(),
            .has_saved = assignment.has_saved()},
        world_(world),
        engine_(engine),
        log_(log) {}

  // Rank 0 alone looks at the folders, and names each checkpoint to try.
  absl::StatusOr<Beginning> Run() && {
    ABSL_RETURN_IF_ERROR(Agree(world_, is_first() ? Claim() : absl::OkStatus()));
    ABSL_RETURN_IF_ERROR(Agree(world_, CheckSaveIsShared(), /*name_rank=*/true));
    for (size_t tried = 0;; ++tried) {
      const bool more = tried < start_.candidates.size();
      const fs::path path = world_.Broadcast(0, more ? start_.candidates[tried].string() : "");
      if (path.empty() && tried == 0) return std::move(beginning_);
      if (path.empty())
        return Agree(world_, is_first() ? AllDamaged(start_, causes_) : absl::OkStatus());
      absl::Status status = Agree(world_, Load(path));
      if (status.ok()) break;
      if (!absl::IsDataLoss(status)) return status;
      causes_.emplace_back(status.message());
      log_(absl::StrFormat("Passing over the damaged checkpoint %s: %s", Quoted(path.string()),
                           status.message()));
    }
    beginning_.is_in_save = !world_.Broadcast(0, start_.in_save ? "yes" : "").empty();
    ABSL_RETURN_IF_ERROR(Agree(world_, start_.in_save ? TidySaveFolder() : absl::OkStatus()));
    if (is_first()) log_(Announcement());
    return std::move(beginning_);
  }

 private:
  bool is_first() const { return world_.index() == 0; }

  absl::Status Claim() {
    // A job that is refused leaves no trace. One that is not looks again once nobody else can
    // write.
    ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
    if (!request_.save.empty()) {
      ABSL_ASSIGN_OR_RETURN(beginning_.publisher,
                            Publisher::Claim(request_.save, request_.job_id, request_.attempt));
      ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
    }
    return absl::OkStatus();
  }

  // Better now than at the first save, hours later.
  absl::Status CheckSaveIsShared() const {
    if (request_.save.empty()) return absl::OkStatus();
    const fs::path claimed =
        StagingFolder(request_.save, request_.job_id, request_.attempt, 0).parent_path();
    if (access(claimed.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrFormat("Cannot write in %s, which rank 0 has made: %s. Give --save a folder that "
                        "all workers share.",
                        Quoted(claimed.string()), ErrnoText(errno)));
  }

  absl::Status Load(const fs::path& path) {
    ABSL_ASSIGN_OR_RETURN(const Source source, Source::Open(path, world_.index()));
    if (source.is_imported) return Restore(source, /*optimizer=*/false, engine_);
    const v1::CheckpointManifest& manifest = source.manifest;
    if (manifest.parameters() != plan_.parameters()) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s holds a model of %d parameters, and the job's has %d. Check --load.",
                          Quoted(path.string()), manifest.parameters(), plan_.parameters()));
    }
    // The flags of a first load do not apply to a restart.
    beginning_.is_own = manifest.job_id() == request_.job_id;
    const bool continues = beginning_.is_own || !patch_.weights_only();
    const bool finished = manifest.progress().iteration() >= plan_.args().train_iters();
    with_optimizer_ = beginning_.is_own || !patch_.fresh_optimizer();
    if (with_optimizer_ && manifest.optimizer_files().empty()) {
      if (!finished) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "%s has no optimizer state, since it was saved under --no-save-optim. Go on from it "
            "with --no-load-optim.",
            Quoted(path.string())));
      }
      with_optimizer_ = false;
    }
    beginning_.manifest = continues ? manifest : v1::CheckpointManifest();
    PlaceExperts();
    return Restore(source, with_optimizer_, engine_);
  }

  // Where they were, if the job places experts on as many ranks. Otherwise in order.
  void PlaceExperts() {
    const v1::Args& args = plan_.args();
    const layout::ModelShape shape = plan::ShapeOf(plan_);
    const int ranks = args.expert_model_parallel_size();
    const bool keeps = HasPatch(plan_, v1::Patch::kExpertPlacement) &&
                       beginning_.manifest.args().expert_model_parallel_size() == ranks;
    const auto& saved = beginning_.manifest.expert_layers();
    for (const int layer : shape.ExpertLayers()) {
      placement::Placement where = placement::Placement::InOrder(shape.experts, ranks);
      const auto found =
          std::ranges::find(saved, layer, &v1::CheckpointManifest::ExpertLayer::layer);
      if (keeps && found != saved.end()) {
        std::vector<int> experts(found->expert_in_slot().begin(), found->expert_in_slot().end());
        std::ranges::sort(experts);
        if (experts == where.expert_in_slot)
          std::ranges::copy(found->expert_in_slot(), where.expert_in_slot.begin());
      }
      engine_.NameExperts(layer, where);
    }
  }

  absl::Status TidySaveFolder() {
    for (size_t i = 0; i < causes_.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(const fs::path aside,
                            beginning_.publisher->SetAside(start_.candidates[i]));
      log_(absl::StrCat("The damaged checkpoint is kept as ", Quoted(aside.string()), "."));
    }
    return beginning_.publisher->Track(beginning_.manifest.progress().iteration());
  }

  std::string Announcement() const {
    const std::string path = Quoted(start_.candidates[causes_.size()].string());
    if (!beginning_.manifest.has_progress()) return absl::StrCat("Took the weights of ", path, ".");
    return absl::StrFormat("Resumed after step %d from %s%s.",
                           beginning_.manifest.progress().iteration(), path,
                           with_optimizer_ ? "" : ", without optimizer state");
  }

  const v1::Plan& plan_;
  const v1::CheckpointLoaderPatch& patch_;
  const StartRequest request_;
  const distributed::ProcessGroup& world_;
  trainer::Engine& engine_;
  const std::function<void(std::string_view)>& log_;
  Start start_;                      // On rank 0.
  std::vector<std::string> causes_;  // One for each candidate that was passed over.
  bool with_optimizer_ = false;
  Beginning beginning_;
};

}  // namespace

absl::StatusOr<Beginning> Begin(const v1::Assignment& assignment,
                                const distributed::ProcessGroup& world, trainer::Engine& engine,
                                const std::function<void(std::string_view)>& log) {
  const v1::Plan& plan = assignment.plan();
  if (!HasPatch(plan, v1::Patch::kCheckpointWriter) &&
      !HasPatch(plan, v1::Patch::kCheckpointLoader)) {
    return Beginning{};
  }
  engine.phases().Enter(Phase::kLoad);
  return Loader(assignment, world, engine, log).Run();
}

}  // namespace ballast::checkpoint
