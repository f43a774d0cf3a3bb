#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/trainer.pb.h"
#include "formats/checkpoint/publisher.h"
#include "formats/checkpoint/start.h"
#include "plan/config/job.h"
#include "plan/data.h"
#include "worker/trainer/checkpoint/frozen.h"
#include "worker/trainer/checkpoint/provenance.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// Where one attempt at a job starts. A job gets a new attempt after each restart.
struct ResumePoint {
  // The metadata of the checkpoint that the job continues from. It is empty if the job counts its
  // steps from 0, as it does when it fine-tunes.
  v1::CheckpointManifest manifest;
  bool is_own = false;      // An earlier attempt at this job saved the checkpoint.
  bool is_in_save = false;  // It lies in the `save` folder, so its step need not be saved again.
  v1::TokenizerPatch tokenizer;  // The plan's, or the checkpoint's copy if those files are gone.
  ChatConfig chat;               // The plan's, with the loaded model's template and the run's date.

  // Rank 0 of a job that saves has the rest: the right to write in the `save` folder, and what each
  // checkpoint carries.
  std::optional<Publisher> publisher;
  Provenance provenance;
};

// Starts one attempt from the right checkpoint. All ranks make both calls, and get the same
// results.
class Loader {
 public:
  Loader(const v1::Assignment& assignment, const JobConfig& job,
         const distributed::TreeGroup& world, std::function<void(std::string_view)> log);

  // Claims the `save` folder, so that no earlier attempt can still write there. Returns whether
  // there is anything to load, in which case the engine need not draw its initial weights.
  absl::StatusOr<bool> Claim();

  // Fills the engine from the newest undamaged checkpoint that the job should start from, if any.
  absl::StatusOr<ResumePoint> Load(trainer::Engine& engine) &&;

 private:
  bool is_rank_zero() const { return world_.index() == 0; }
  absl::Status ClaimOnRankZero();
  absl::Status CheckSaveIsShared() const;
  // Returns the path of what it has loaded.
  absl::StatusOr<std::filesystem::path> LoadFirstUndamaged(trainer::Engine& engine);
  absl::Status LoadFrom(const std::filesystem::path& path, trainer::Engine& engine);
  void PlaceExperts(trainer::Engine& engine) const;
  absl::Status LoadFrozen(const std::filesystem::path& loaded, trainer::Engine& engine);
  absl::Status TidySaveFolder();
  void ChooseChat(const std::filesystem::path& loaded);
  absl::Status CollectProvenance(const std::filesystem::path& loaded);
  std::string Announcement(const std::filesystem::path& loaded) const;

  const JobConfig& job_;
  const StartRequest request_;
  const distributed::TreeGroup& world_;
  const std::function<void(std::string_view)> log_;
  Start start_;  // Only rank 0 has it.
  bool loads_ = false;
  std::vector<std::string> causes_;  // Why each damaged checkpoint was passed over.
  bool with_optimizer_ = false;
  FrozenSources frozen_;
  v1::CheckpointManifest loaded_manifest_;  // It is empty for a Hugging Face folder.
  ResumePoint resume_;
};

}  // namespace ballast::checkpoint
