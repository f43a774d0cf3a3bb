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
#include "worker/trainer/checkpoint/all_reduce_status.h"
#include "worker/trainer/checkpoint/restore.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

class Loader {
 public:
  Loader(const v1::Assignment& assignment, const JobConfig& job,
         const distributed::ProcessGroup& world, trainer::Engine& engine,
         const std::function<void(std::string_view)>& log)
      : job_(job),
        request_{.save = job.save ? job.save->folder : "",
                 .load = job.load.folder,
                 .finetune = job.load.finetune,
                 .must_load = job.load.must_exist,
                 .job_id = assignment.id().job_id(),
                 .attempt = assignment.id().attempt(),
                 .has_saved = assignment.has_saved()},
        world_(world),
        engine_(engine),
        log_(log) {}

  // Only rank 0 lists the folders. It broadcasts each checkpoint that the ranks should try.
  absl::StatusOr<ResumePoint> Run() && {
    ABSL_RETURN_IF_ERROR(AllReduceStatus(world_, is_rank_zero() ? Claim() : absl::OkStatus()));
    ABSL_RETURN_IF_ERROR(AllReduceStatus(world_, CheckSaveIsShared(), /*name_rank=*/true));
    for (size_t tried = 0;; ++tried) {
      const bool more = tried < start_.candidates.size();
      const fs::path path = world_.Broadcast(0, more ? start_.candidates[tried].string() : "");
      if (path.empty() && tried == 0) return std::move(resume_);
      if (path.empty())
        return AllReduceStatus(world_,
                               is_rank_zero() ? AllDamaged(start_, causes_) : absl::OkStatus());
      absl::Status status = AllReduceStatus(world_, Load(path));
      if (status.ok()) break;
      if (!absl::IsDataLoss(status)) return status;
      causes_.emplace_back(status.message());
      log_(absl::StrFormat("Passing over the damaged checkpoint %s: %s", Quoted(path.string()),
                           status.message()));
    }
    resume_.is_in_save = !world_.Broadcast(0, start_.in_save ? "yes" : "").empty();
    ABSL_RETURN_IF_ERROR(
        AllReduceStatus(world_, start_.in_save ? TidySaveFolder() : absl::OkStatus()));
    if (is_rank_zero()) log_(Announcement());
    return std::move(resume_);
  }

 private:
  bool is_rank_zero() const { return world_.index() == 0; }

  absl::Status Claim() {
    // It chooses before the claim, so that a refused job writes nothing, and again after it, when
    // nobody else can change the folder.
    ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
    if (!request_.save.empty()) {
      ABSL_ASSIGN_OR_RETURN(resume_.publisher,
                            Publisher::Claim(request_.save, request_.job_id, request_.attempt));
      ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
    }
    return absl::OkStatus();
  }

  // A folder that only some workers can write in would otherwise fail the first save, hours later.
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
    if (source.is_hugging_face) return Restore(source, /*optimizer=*/false, engine_);
    const v1::CheckpointManifest& manifest = source.manifest;
    if (manifest.parameters() != job_.parameters) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s holds a model of %d parameters, and the job's has %d. Check --load.",
                          Quoted(path.string()), manifest.parameters(), job_.parameters));
    }
    // --finetune and --no-load-optim apply to the first load, and not to a restart.
    resume_.is_own = manifest.job_id() == request_.job_id;
    const bool continues = resume_.is_own || !job_.load.finetune;
    const bool finished = manifest.progress().iteration() >= job_.loop.train_iters;
    with_optimizer_ = resume_.is_own || !job_.load.fresh_optimizer;
    if (with_optimizer_ && manifest.optimizer_files().empty()) {
      if (!finished) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "%s has no optimizer state, since it was saved under --no-save-optim. Go on from it "
            "with --no-load-optim.",
            Quoted(path.string())));
      }
      with_optimizer_ = false;
    }
    resume_.manifest = continues ? manifest : v1::CheckpointManifest();
    PlaceExperts();
    return Restore(source, with_optimizer_, engine_);
  }

  // A job that migrates experts, at the saved expert-parallel size, goes on with the saved
  // placement. Any other gets its experts in order.
  void PlaceExperts() {
    const layout::ModelShape& shape = job_.engine.model.shape;
    const int ranks = job_.grid.expert_parallel;
    const bool keeps = job_.placement.interval > 0 &&
                       resume_.manifest.args().expert_model_parallel_size() == ranks;
    const auto& saved = resume_.manifest.expert_layers();
    for (const int layer : shape.MoeLayers()) {
      placement::Placement where = placement::Placement::InOrder(shape.experts, ranks);
      const auto found =
          std::ranges::find(saved, layer, &v1::CheckpointManifest::ExpertLayer::layer);
      if (keeps && found != saved.end()) {
        std::vector<int> experts(found->expert_in_slot().begin(), found->expert_in_slot().end());
        std::ranges::sort(experts);
        if (experts == where.expert_in_slot)
          std::ranges::copy(found->expert_in_slot(), where.expert_in_slot.begin());
      }
      engine_.SetPlacement(layer, where);
    }
  }

  absl::Status TidySaveFolder() {
    for (size_t i = 0; i < causes_.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(const fs::path aside,
                            resume_.publisher->SetAside(start_.candidates[i]));
      log_(absl::StrCat("The damaged checkpoint is kept as ", Quoted(aside.string()), "."));
    }
    return resume_.publisher->Track(resume_.manifest.progress().iteration());
  }

  std::string Announcement() const {
    const std::string path = Quoted(start_.candidates[causes_.size()].string());
    if (!resume_.manifest.has_progress()) return absl::StrCat("Took the weights of ", path, ".");
    return absl::StrFormat("Resumed after step %d from %s%s.",
                           resume_.manifest.progress().iteration(), path,
                           with_optimizer_ ? "" : ", without optimizer state");
  }

  const JobConfig& job_;
  const StartRequest request_;
  const distributed::ProcessGroup& world_;
  trainer::Engine& engine_;
  const std::function<void(std::string_view)>& log_;
  Start start_;                      // Only rank 0 has it.
  std::vector<std::string> causes_;  // Why each damaged checkpoint was passed over.
  bool with_optimizer_ = false;
  ResumePoint resume_;
};

}  // namespace

absl::StatusOr<ResumePoint> LoadCheckpoint(const v1::Assignment& assignment, const JobConfig& job,
                                           const distributed::ProcessGroup& world,
                                           trainer::Engine& engine,
                                           const std::function<void(std::string_view)>& log) {
  if (!job.save && job.load.folder.empty()) return ResumePoint{};
  engine.phases().Enter(Phase::kLoad);
  return Loader(assignment, job, world, engine, log).Run();
}

}  // namespace ballast::checkpoint
