#include "worker/trainer/checkpoint/frozen.h"

#include <filesystem>
#include <string>

#include "absl/status/status_macros.h"
#include "formats/checkpoint/adapter_source.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/manifest.h"
#include "formats/hugging_face/model_folder.h"
#include "worker/trainer/checkpoint/restore.h"

namespace ballast::checkpoint {

namespace {

absl::Status FillFrozen(const std::string& path, const ModelConfig& model, int rank,
                        const params::ParameterStore& store) {
  if (path.empty()) {
    if (!model.draws_weights) store.Draw(model);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Source source, store.base() != nullptr
                                                 ? Source::OpenAdapters(path, model.shape)
                                                 : Source::Open(path, rank));
  return RestoreWeights(source, store);
}

}  // namespace

absl::StatusOr<FrozenSources> ChooseFrozen(const JobConfig& job,
                                           const std::filesystem::path& loaded,
                                           const v1::CheckpointManifest& manifest, bool continues) {
  const ModelConfig& model = job.engine.model;
  FrozenSources sources;
  if (HoldsAdapters(manifest)) {
    ABSL_ASSIGN_OR_RETURN(sources.base, FindKept(loaded, manifest.base()));
  } else if (model.shape.lora) {
    sources.base = loaded;
    if (!job.load.adapter.empty()) {
      ABSL_ASSIGN_OR_RETURN(const AdapterSource adapters, AdapterSource::Open(job.load.adapter));
      sources.adapters = adapters.folder;
    }
  }
  if (!model.dpo) return sources;
  if (continues && manifest.args().stage() == "dpo") {
    ABSL_ASSIGN_OR_RETURN(sources.reference, FindKept(loaded, manifest.reference()));
  } else if (job.load.reference.empty()) {
    sources.reference =
        model.shape.lora && !HoldsAdapters(manifest) ? sources.adapters : loaded.string();
  } else if (hugging_face::IsModelFolder(job.load.reference)) {
    sources.reference = job.load.reference;
  } else {
    ABSL_ASSIGN_OR_RETURN(const auto candidates, CheckpointsAt(job.load.reference));
    sources.reference = candidates.front();
  }
  return sources;
}

absl::Status RestoreFrozen(const FrozenSources& sources, const ModelConfig& model, int rank,
                           trainer::Engine& engine) {
  if (engine.store().base() != nullptr) {
    ABSL_RETURN_IF_ERROR(FillFrozen(sources.base, model, rank, *engine.store().base()));
  }
  if (engine.reference() != nullptr) {
    ABSL_RETURN_IF_ERROR(FillFrozen(sources.reference, model, rank, *engine.reference()));
  }
  if (sources.adapters.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Source adapters, Source::OpenAdapters(sources.adapters, model.shape));
  return Restore(adapters, /*optimizer=*/false, engine);
}

}  // namespace ballast::checkpoint
