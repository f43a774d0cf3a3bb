#include "cli/local/model_input.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "features/resolve.h"
#include "formats/chat/template_files.h"
#include "formats/checkpoint/assets.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"

namespace ballast::cli {
namespace {

absl::StatusOr<v1::Args> ReadMegatronFlags(Model& model) {
  ABSL_ASSIGN_OR_RETURN(const auto saved, megatron::Checkpoint::Open(
                                              model.path, megatron::Checkpoint::Parts::kWeights));
  ABSL_RETURN_IF_ERROR(saved->CheckFiles());
  ABSL_RETURN_IF_ERROR(saved->Verify());
  if (const std::string missing = saved->FindTokenizer(); !missing.empty())
    PrintErrorLine(absl::StrCat("warning: ", missing));
  for (const std::string& warning : saved->warnings())
    PrintErrorLine(absl::StrCat("warning: ", warning));
  model.saved_args = saved->manifest().args();
  return plan::ModelFlagsOf(model.saved_args);
}

absl::StatusOr<v1::Args> ReadFlagsOf(Model& model) {
  if (model.is_hugging_face) {
    ABSL_ASSIGN_OR_RETURN(const hugging_face::FolderModel folder,
                          hugging_face::ReadModel(model.path));
    for (const std::string& warning : folder.warnings)
      PrintErrorLine(absl::StrCat("warning: ", warning));
    model.origin = model.path;
    return folder.flags;
  }
  ABSL_ASSIGN_OR_RETURN(const auto candidates, checkpoint::CheckpointsAt(model.path));
  model.path = candidates.front();
  if (megatron::IsCheckpoint(model.path)) return ReadMegatronFlags(model);
  ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest manifest,
                        checkpoint::ReadManifest(model.path));
  ABSL_RETURN_IF_ERROR(checkpoint::ReadAssets(model.path, manifest).status());
  model.origin = checkpoint::OriginOf(model.path, manifest);
  model.saved_args = manifest.args();
  model.chat_template = chat::TemplateIn(model.path);
  ABSL_ASSIGN_OR_RETURN(v1::Args flags, checkpoint::ModelFlagsOf(model.path, manifest));
  // A text gets the special tokens that the model was trained with.
  flags.set_tokenizer_hf_no_include_special_tokens(
      manifest.args().tokenizer_hf_no_include_special_tokens());
  flags.set_semantics_version(plan::SemanticsOf(manifest));
  return flags;
}

absl::StatusOr<v1::Args> ReadFlagsWithAdapters(const std::string& adapters, Model& model) {
  const bool is_peft = hugging_face::IsAdapterFolder(model.path);
  v1::Args flags;
  if (!is_peft) {
    ABSL_ASSIGN_OR_RETURN(flags, ReadFlagsOf(model));
  }
  const bool holds_adapters = is_peft || !model.saved_args.lora_target_modules().empty();
  if (!holds_adapters && adapters.empty()) return flags;
  if (holds_adapters && !adapters.empty())
    return absl::InvalidArgumentError(
        "The model has adapters already. Name their base, or remove --lora-load.");
  ABSL_ASSIGN_OR_RETURN(model.adapters,
                        checkpoint::AdapterSource::Open(
                            holds_adapters ? model.path : std::filesystem::path(adapters)));
  if (holds_adapters) {
    ABSL_ASSIGN_OR_RETURN(model.path, model.adapters->FindBase());
    model.is_hugging_face = hugging_face::IsModelFolder(model.path);
  }
  if (is_peft) {
    ABSL_ASSIGN_OR_RETURN(flags, ReadFlagsOf(model));
  }
  if (std::string own = chat::TemplateIn(model.adapters->folder); !own.empty())
    model.chat_template = std::move(own);
  flags.MergeFrom(model.adapters->flags);
  flags.set_mtp_num_layers(0);  // Adapters are trained without the modules.
  flags.set_lora_load(model.adapters->folder.string());
  return flags;
}

}  // namespace

absl::StatusOr<Model> OpenModel(const std::filesystem::path& path, const std::string& adapters) {
  std::error_code ignored;
  Model model{.path = std::filesystem::absolute(path, ignored),
              .is_hugging_face = hugging_face::IsModelFolder(path)};
  const absl::StatusOr<v1::Args> flags = ReadFlagsWithAdapters(adapters, model);
  if (!flags.ok()) return absl::InvalidArgumentError(flags.status().message());

  v1::JobSpec spec;
  v1::Args& args = *spec.mutable_args() = *flags;
  args.set_openai_gelu(args.openai_gelu());  // The default of a new job must not replace it.
  args.set_seq_length(args.max_position_embeddings());
  args.set_micro_batch_size(1);
  args.set_train_iters(1);
  args.set_lr(0);
  args.set_mock_data(true);
  args.set_load(model.path.string());
  args.set_finetune(true);
  v1::Facts facts;
  facts.set_load_is_known(true);
  *facts.mutable_model() = *flags;
  features::Resolution resolution = features::Resolve(spec, facts);
  if (!resolution.valid) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(path.string()), " holds a model that Ballast cannot run. ", resolution.Errors()));
  }
  model.plan = std::move(resolution.plan);
  return model;
}

}  // namespace ballast::cli
