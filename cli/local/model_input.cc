#include "cli/local/model_input.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "features/resolve.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/hugging_face/model_folder.h"
#include "plan/model_flags.h"

namespace ballast::cli {
namespace {

absl::StatusOr<v1::Args> ReadFlagsOf(Model& model) {
  if (model.is_hugging_face) return hugging_face::ReadModelFlags(model.path);
  ABSL_ASSIGN_OR_RETURN(const auto candidates, checkpoint::CheckpointsAt(model.path));
  model.path = candidates.front();
  ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest manifest,
                        checkpoint::ReadManifest(model.path));
  model.was_bf16 = manifest.args().bf16();
  return plan::ModelFlagsOf(manifest.args());
}

}  // namespace

absl::StatusOr<Model> OpenModel(const std::filesystem::path& path) {
  std::error_code ignored;
  Model model{.path = std::filesystem::absolute(path, ignored),
              .is_hugging_face = hugging_face::IsModelFolder(path)};
  const absl::StatusOr<v1::Args> flags = ReadFlagsOf(model);
  if (!flags.ok()) return absl::InvalidArgumentError(flags.status().message());

  v1::JobSpec spec;
  v1::Args& args = *spec.mutable_args() = *flags;
  args.set_seq_length(args.max_position_embeddings());
  args.set_micro_batch_size(1);
  args.set_train_iters(1);
  args.set_lr(0);
  args.set_mock_data(true);
  args.set_load(model.path.string());
  args.set_finetune(true);
  v1::Facts facts;
  facts.set_load_is_known(true);
  features::Resolution resolution = features::Resolve(spec, facts);
  if (!resolution.valid) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(path.string()), " holds a model that Ballast cannot run. ", resolution.Errors()));
  }
  model.plan = std::move(resolution.plan);
  return model;
}

}  // namespace ballast::cli
