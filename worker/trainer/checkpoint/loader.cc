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
#include "formats/chat/encoder.h"
#include "formats/checkpoint/assets.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/files/retry.h"
#include "plan/megatron_manifest.h"
#include "plan/read.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/checkpoint/all_reduce_status.h"
#include "worker/trainer/checkpoint/restore.h"
#include "worker/trainer/checkpoint/upcycling.h"

namespace ballast::checkpoint {

namespace fs = std::filesystem;

Loader::Loader(const v1::Assignment& assignment, const JobConfig& job,
               const distributed::TreeGroup& world, std::function<void(std::string_view)> log)
    : job_(job),
      request_{.save = job.save ? job.save->folder : "",
               .load = job.load.folder,
               .step = job.load.step,
               .finetune = job.load.finetune,
               .must_load = job.load.must_exist,
               .job_id = assignment.id().job_id(),
               .attempt = assignment.id().attempt(),
               .has_saved = assignment.has_saved()},
      world_(world),
      log_(std::move(log)),
      resume_{.tokenizer = plan::TokenizerOf(assignment.plan()),
              .chat = plan::ChatConfigOf(assignment.plan().args())} {}

absl::StatusOr<bool> Loader::Claim() {
  if (request_.save.empty() && request_.load.empty()) return false;
  absl::Status status;
  formats::RetryFor(is_rank_zero() ? job_.storage_retry_seconds : 0, [&] {
    progress::Note();
    if (is_rank_zero()) status = ClaimOnRankZero();
    // The check of the job's files, or an earlier attempt, has seen this folder.
    std::error_code ignored;
    const fs::path& needed = request_.has_saved ? request_.save : request_.load;
    return status.ok() ||
           (!absl::IsUnavailable(status) && (needed.empty() || fs::exists(needed, ignored)));
  });
  ABSL_RETURN_IF_ERROR(AllReduceStatus(world_, status));
  ABSL_RETURN_IF_ERROR(AllReduceStatus(world_, CheckSaveIsShared(), /*name_rank=*/true));
  std::vector<int64_t> choice = {std::ssize(start_.candidates), start_.in_save ? 1 : 0};
  world_.BroadcastValues(choice);
  loads_ = choice[0] > 0;
  resume_.is_in_save = choice[1] > 0;
  return loads_;
}

absl::StatusOr<ResumePoint> Loader::Load(trainer::Engine& engine) && {
  if (request_.save.empty() && !loads_ && !job_.engine.model.conversations)
    return std::move(resume_);
  engine.phases().Enter(Phase::kLoad);
  fs::path loaded;
  if (loads_) {
    ABSL_ASSIGN_OR_RETURN(loaded, LoadFirstUndamaged(engine));
  }
  ABSL_RETURN_IF_ERROR(LoadFrozen(loaded, engine));
  if (loads_) engine.AllGatherUnshardedState();
  ChooseChat(loaded);
  absl::Status status = start_.in_save ? TidySaveFolder() : absl::OkStatus();
  if (is_rank_zero() && status.ok()) status = CollectProvenance(loaded);
  ABSL_RETURN_IF_ERROR(AllReduceStatus(world_, status));
  if (!resume_.tokenizer.ParseFromString(world_.Broadcast(resume_.tokenizer.SerializeAsString()))) {
    return absl::InternalError("Rank 0 named a tokenizer that this rank cannot parse.");
  }
  if (is_rank_zero() && loads_) log_(Announcement(loaded));
  return std::move(resume_);
}

absl::Status Loader::ClaimOnRankZero() {
  // It chooses before the claim, so that a refused job writes nothing, and again after it, when
  // nobody else can change the folder.
  ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
  if (request_.save.empty()) return absl::OkStatus();
  resume_.publisher.reset();
  ABSL_ASSIGN_OR_RETURN(resume_.publisher,
                        Publisher::Claim(request_.save, request_.job_id, request_.attempt));
  ABSL_ASSIGN_OR_RETURN(start_, ChooseStart(request_));
  return absl::OkStatus();
}

// A folder that only some workers can write in would otherwise fail the first save, hours later.
absl::Status Loader::CheckSaveIsShared() const {
  if (request_.save.empty()) return absl::OkStatus();
  const fs::path claimed =
      StagingFolder(request_.save, request_.job_id, request_.attempt, 0).parent_path();
  if (access(claimed.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("Cannot write in %s, which rank 0 has made: %s. Give --save a folder that "
                      "all workers share.",
                      Quoted(claimed.string()), ErrnoText(errno)));
}

// Only rank 0 lists the folders. It broadcasts each checkpoint that the ranks should try.
absl::StatusOr<fs::path> Loader::LoadFirstUndamaged(trainer::Engine& engine) {
  for (size_t tried = 0;; ++tried) {
    fs::path path =
        world_.Broadcast(tried < start_.candidates.size() ? start_.candidates[tried].string() : "");
    if (path.empty())
      return AllReduceStatus(world_,
                             is_rank_zero() ? AllDamaged(start_, causes_) : absl::OkStatus());
    absl::Status status;
    formats::RetryFor(job_.storage_retry_seconds, [&] {
      progress::Note();
      status = AllReduceStatus(world_, LoadFrom(path, engine));
      return !absl::IsUnavailable(status);
    });
    if (status.ok()) return path;
    if (!absl::IsDataLoss(status)) return status;
    causes_.emplace_back(status.message());
    log_(absl::StrFormat("Passing over the damaged checkpoint %s: %s", Quoted(path.string()),
                         status.message()));
  }
}

absl::Status Loader::LoadFrom(const fs::path& path, trainer::Engine& engine) {
  ABSL_ASSIGN_OR_RETURN(const Source source,
                        Source::Open(path, world_.index(), !job_.load.fresh_optimizer));
  const v1::CheckpointManifest& manifest = source.manifest;
  // Under LoRA, a whole model is the base, which is loaded later.
  const bool is_base = job_.engine.model.shape.lora && !HoldsAdapters(manifest);
  const int granularity = job_.load.upcycling_granularity;
  const bool upcycles = granularity > 0 && !manifest.args().has_num_experts();
  const Source tensors = upcycles ? Upcycled(source, job_.engine.model, granularity) : source;
  if (source.is_hugging_face)
    return is_base ? absl::OkStatus() : Restore(tensors, /*optimizer=*/false, engine);
  const bool drops_modules =
      manifest.args().mtp_num_layers() > 0 && job_.engine.model.shape.prediction_layers == 0;
  if (manifest.parameters() != job_.parameters && !drops_modules && !upcycles) {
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
    // The check of the job has named what is left of a checkpoint of Megatron's.
    if (!finished && !plan::IsMegatrons(manifest)) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s has no optimizer state, since it was saved under --no-save-optim. Go on from it "
          "with --no-load-optim.",
          Quoted(path.string())));
    }
    with_optimizer_ = false;
  }
  resume_.manifest = continues ? manifest : v1::CheckpointManifest();
  if (job_.load.fresh_schedule && continues && !resume_.is_own)
    resume_.manifest.mutable_progress()->clear_scheduled_samples();
  loaded_manifest_ = manifest;
  if (is_rank_zero()) {
    ABSL_RETURN_IF_ERROR(ReadAssets(path, manifest).status());
  }
  PlaceExperts(engine);
  return is_base ? absl::OkStatus() : Restore(tensors, with_optimizer_, engine);
}

// A job that migrates experts, at the saved expert-parallel size, goes on with the saved
// placement. Any other gets its experts in order.
void Loader::PlaceExperts(trainer::Engine& engine) const {
  const layout::ModelShape& shape = job_.engine.model.shape;
  const int ranks = job_.grid.expert_parallel;
  const bool keeps =
      job_.placement.interval > 0 && resume_.manifest.args().expert_model_parallel_size() == ranks;
  const auto& saved = resume_.manifest.expert_layers();
  for (const int layer : shape.MoeLayers()) {
    placement::Placement where = placement::Placement::InOrder(shape.experts, ranks);
    const auto found = std::ranges::find(saved, layer, &v1::CheckpointManifest::ExpertLayer::layer);
    if (keeps && found != saved.end()) {
      std::vector<int> experts(found->expert_in_slot().begin(), found->expert_in_slot().end());
      std::ranges::sort(experts);
      if (experts == where.expert_in_slot)
        std::ranges::copy(found->expert_in_slot(), where.expert_in_slot.begin());
    }
    engine.SetPlacement(layer, where);
  }
}

absl::Status Loader::LoadFrozen(const fs::path& loaded, trainer::Engine& engine) {
  const ModelConfig& model = job_.engine.model;
  if (!model.shape.lora && !model.dpo) return absl::OkStatus();
  absl::Status status;
  formats::RetryFor(job_.storage_retry_seconds, [&] {
    progress::Note();
    const absl::StatusOr<FrozenSources> chosen =
        is_rank_zero()
            ? ChooseFrozen(job_, loaded, loaded_manifest_, resume_.manifest.has_progress())
            : FrozenSources();
    frozen_ = chosen.value_or(FrozenSources());
    for (std::string* path : {&frozen_.base, &frozen_.reference, &frozen_.adapters})
      *path = world_.Broadcast(*path);
    status = AllReduceStatus(world_, chosen.status());
    if (status.ok())
      status = AllReduceStatus(world_, RestoreFrozen(frozen_, model, world_.index(), engine));
    return !absl::IsUnavailable(status);
  });
  return status;
}

// Rank 0 decides for all, since the ranks' clocks may be on two sides of midnight.
void Loader::ChooseChat(const fs::path& loaded) {
  ChatConfig& own = resume_.chat;
  if (is_rank_zero()) {
    const fs::path checkpoint = loaded_manifest_.has_args() ? loaded : "";
    own.loaded_template =
        chat::TemplateIn(frozen_.adapters.empty() ? checkpoint : fs::path(frozen_.adapters));
    if (own.date.empty()) own.date = resume_.manifest.chat_template_date();
    if (own.date.empty()) own.date = chat::Today();
  }
  if (!job_.engine.model.conversations) return;
  for (std::string* text : {&own.loaded_template, &own.date}) *text = world_.Broadcast(*text);
  resume_.provenance.chat_template_date = own.date;
}

// The tracker file comes first, so that a start that is cut short goes back to the same step again.
absl::Status Loader::TidySaveFolder() {
  ABSL_RETURN_IF_ERROR(resume_.publisher->Track(resume_.manifest.progress().iteration()));
  for (const fs::path& later : start_.abandoned) {
    ABSL_ASSIGN_OR_RETURN(const fs::path aside, resume_.publisher->SetAside(later, "set-aside"));
    log_(absl::StrCat("A later checkpoint is kept as ", Quoted(aside.string()), "."));
  }
  for (size_t i = 0; i < causes_.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const fs::path aside,
                          resume_.publisher->SetAside(start_.candidates[i], "damaged"));
    log_(absl::StrCat("The damaged checkpoint is kept as ", Quoted(aside.string()), "."));
  }
  return absl::OkStatus();
}

absl::Status Loader::CollectProvenance(const fs::path& loaded) {
  fs::path origin = loaded;
  if (loaded_manifest_.has_args()) {
    ABSL_ASSIGN_OR_RETURN(resume_.tokenizer,
                          TokenizerAfterLoad(resume_.tokenizer, loaded, loaded_manifest_));
    origin = OriginOf(loaded, loaded_manifest_);
  }
  if (request_.save.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(resume_.provenance.assets, CollectAssets(resume_.tokenizer, origin));
  // A job on text keeps the template that its model came with, and ignores its own flags.
  ABSL_ASSIGN_OR_RETURN(
      const auto chosen,
      chat::ChosenTemplate(job_.engine.model.conversations
                               ? resume_.chat
                               : ChatConfig{.loaded_template = resume_.chat.loaded_template}));
  if (chosen) resume_.provenance.assets[chat::kTemplateName] = chosen->text;
  if (!frozen_.base.empty()) {
    ABSL_ASSIGN_OR_RETURN(resume_.provenance.base,
                          resume_.publisher->Keep(kBaseRole, frozen_.base, progress::Note));
  }
  if (!frozen_.reference.empty()) {
    ABSL_ASSIGN_OR_RETURN(
        resume_.provenance.reference,
        resume_.publisher->Keep(kReferenceRole, frozen_.reference, progress::Note));
  }
  resume_.provenance.started_from =
      WithStart(start_.in_save ? EarlierStarts(loaded_manifest_) : std::vector<std::string>(),
                NamedStart(request_));
  return absl::OkStatus();
}

std::string Loader::Announcement(const fs::path& loaded) const {
  const std::string path = Quoted(loaded.string());
  if (!resume_.manifest.has_progress()) return absl::StrCat("Took the weights of ", path, ".");
  return absl::StrFormat("Resumed after step %d from %s%s.",
                         resume_.manifest.progress().iteration(), path,
                         with_optimizer_ ? "" : ", without optimizer state");
}

}  // namespace ballast::checkpoint
