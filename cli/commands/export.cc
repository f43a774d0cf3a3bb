#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ballast/v1/trainer.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/model_input.h"
#include "common/text.h"
#include "formats/chat/encoder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/reader.h"
#include "formats/hugging_face/description.h"
#include "formats/hugging_face/export.h"
#include "formats/hugging_face/folder_weights.h"
#include "formats/hugging_face/peft_tensors.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"
#include "layout/tensors.h"
#include "plan/config/optimizer.h"
#include "plan/model_flags.h"
#include "plan/read.h"

namespace ballast::cli {
namespace {

using hugging_face::ExportRequest;

absl::Status NoEmaError(const Model& model) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(model.path.string()),
                   " holds no EMA of the weights; only a job with --optimizer-selection "
                   "fused_ema_adamw keeps one. Remove --ema."));
}

absl::Status ReadFromFolder(const Model& model, bool ema, ExportRequest& request) {
  if (ema) return NoEmaError(model);
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<hugging_face::FolderWeights> weights,
                        hugging_face::FolderWeights::Check(model.path));
  request.format.bf16 = weights->is_bf16();
  request.source = [weights](const std::string& name, int64_t first, std::span<float> values) {
    return weights->Read(name, first, values);
  };
  return absl::OkStatus();
}

absl::Status ReadFromMegatron(const Model& model, bool ema, ExportRequest& request) {
  if (ema) return NoEmaError(model);
  ABSL_ASSIGN_OR_RETURN(
      const std::shared_ptr<megatron::Checkpoint> saved,
      megatron::Checkpoint::Open(model.path, megatron::Checkpoint::Parts::kWeights));
  request.format.bf16 = saved->manifest().args().bf16();
  request.source = std::bind_front(&megatron::Checkpoint::Read, saved, checkpoint::kMasters);
  return absl::OkStatus();
}

absl::Status ReadFromCheckpoint(const Model& model, bool ema, ExportRequest& request) {
  if (megatron::IsCheckpoint(model.path)) return ReadFromMegatron(model, ema, request);
  ABSL_ASSIGN_OR_RETURN(checkpoint::Reader opened, checkpoint::Reader::Open(model.path));
  if (ema && !opened.manifest().has_ema_digest()) return NoEmaError(model);
  request.format.bf16 = opened.manifest().args().bf16();
  request.source = [reader = std::make_shared<checkpoint::Reader>(std::move(opened)), ema](
                       const std::string& name, int64_t first, std::span<float> values) {
    // The optimizer does not update a router's expert bias, so it has no EMA.
    const bool from_ema = ema && !name.ends_with(".expert_bias");
    return reader->Read(from_ema ? kEma : checkpoint::kMasters, name, first, values);
  };
  return absl::OkStatus();
}

absl::Status AddChatTemplate(const Model& model, ExportRequest& request) {
  const ChatConfig config{.loaded_template = model.chat_template};
  ABSL_ASSIGN_OR_RETURN(const auto chosen, chat::ChosenTemplate(config));
  if (!chosen) return absl::OkStatus();
  request.chat_template = chosen->text;
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(request.tokenizer));
  if (const auto encoder = chat::Encoder::Open(config, request.tokenizer, *tokenizer); encoder.ok())
    request.end_of_answer = encoder->EndOfAnswer();
  return absl::OkStatus();
}

// The model that the run began with outlives its `save` folder, so it is named if it is unchanged.
std::filesystem::path BaseToName(const Model& model) {
  const std::optional<v1::CheckpointManifest>& manifest = model.adapters->manifest;
  if (!manifest || manifest->started_from().empty()) return model.path;
  const std::string& first = manifest->started_from(0);
  return checkpoint::KeptName(checkpoint::kBaseRole, first).value_or("") == model.path.filename()
             ? std::filesystem::path(first)
             : model.path;
}

absl::StatusOr<hugging_face::Exported> WriteExport(const Model& model,
                                                   const v1::ExportSettings& settings,
                                                   ExportRequest& request) {
  const bool base_ema = settings.ema() && !model.adapters;
  ABSL_RETURN_IF_ERROR(model.is_hugging_face ? ReadFromFolder(model, base_ema, request)
                                             : ReadFromCheckpoint(model, base_ema, request));
  // PEFT keeps its adapters in fp32.
  if (settings.has_dtype() || settings.adapter()) request.format.bf16 = settings.dtype() == "bf16";
  if (settings.has_max_shard_size()) request.format.max_shard_bytes = settings.max_shard_size();
  if (!model.adapters) return hugging_face::Export(request, settings.out());
  const std::optional<v1::CheckpointManifest>& manifest = model.adapters->manifest;
  if (settings.ema() && !(manifest && manifest->has_ema_digest())) return NoEmaError(model);
  if (manifest && !settings.has_dtype() && !settings.adapter())
    request.format.bf16 = manifest->args().bf16();
  const layout::ModelShape shape = plan::ShapeOf(model.plan);
  ABSL_ASSIGN_OR_RETURN(
      const hugging_face::TensorReader factors,
      model.adapters->ReaderFor(shape, settings.ema() ? kEma : checkpoint::kMasters));
  request.source =
      settings.adapter() ? factors : hugging_face::Merged(request.source, factors, shape);
  return settings.adapter()
             ? hugging_face::ExportAdapter(request, shape, BaseToName(model), settings.out())
             : hugging_face::Export(request, settings.out());
}

void PrintExportResult(const Invocation& invocation, const hugging_face::Exported& exported,
                       int64_t parameters, const char* type) {
  const std::string path = Printable(invocation.Get<v1::ExportSettings>().out());
  if (!invocation.json()) {
    PrintLine(absl::StrFormat("Wrote %s: %s%s with %s parameters in %s, %s in %s.", path,
                              invocation.Get<v1::ExportSettings>().adapter() ? "adapters for " : "",
                              exported.family, FormatCount(parameters), type,
                              FormatBytes(exported.weights.bytes),
                              Plural(exported.weights.files, "file")));
    return;
  }
  v1::ExportResult result;
  result.set_path(path);
  result.set_model_type(exported.model_type);
  result.set_dtype(type);
  result.set_parameters(parameters);
  result.set_bytes(exported.weights.bytes);
  result.set_files(static_cast<int32_t>(exported.weights.files));
  PrintJson(result);
}

// Only two families have modules for multi-token prediction, and theirs have experts. Any other
// model is written without them. Returns the parameters that remain.
int64_t LeaveOutModules(const Model& model, hugging_face::Architecture& written) {
  hugging_face::Architecture without = written;
  without.flags.clear_mtp_num_layers();
  if (written.flags.mtp_num_layers() == 0 || !hugging_face::FindFamily(without).ok() ||
      (written.flags.has_num_experts() && hugging_face::FindFamily(written).ok())) {
    return model.plan.parameters();
  }
  PrintErrorLine(
      "warning: No Hugging Face family has this model's multi-token prediction, so the export "
      "leaves the "
      "modules out. The checkpoint keeps them.");
  written = std::move(without);
  layout::ModelShape shape = plan::ShapeOf(model.plan);
  shape.layers -= std::exchange(shape.prediction_layers, 0);
  return layout::CountParameters(shape);
}

absl::StatusOr<ExitStatus> RunExport(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::ExportSettings>();
  if (settings.out().empty()) {
    return absl::InvalidArgumentError("`ballast export` needs a folder to write. Add --out DIR.");
  }
  ABSL_ASSIGN_OR_RETURN(
      const Model model,
      OpenModel(invocation.operands.front(), invocation.Get<v1::AdapterSettings>().lora_load()));
  if (settings.adapter() && !model.adapters) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(model.path.string()), " has no LoRA adapters. Remove --adapter."));
  }
  const v1::Args& args = model.plan.args();
  ExportRequest request{
      .model = hugging_face::ArchitectureOf(plan::ModelFlagsOf(args), plan::ShapeOf(model.plan)),
      .tokenizer = plan::TokenizerOf(model.plan),
      .dropout = model.saved_args,
      .origin = model.origin};
  const int64_t parameters = LeaveOutModules(model, request.model);
  ABSL_RETURN_IF_ERROR(AddChatTemplate(model, request));
  const absl::StatusOr<hugging_face::Exported> exported = WriteExport(model, settings, request);
  if (absl::IsDataLoss(exported.status())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The checkpoint is damaged: ", exported.status().message(), " Use an earlier one."));
  }
  ABSL_RETURN_IF_ERROR(exported.status());
  PrintExportResult(invocation, *exported,
                    settings.adapter() ? model.plan.adapter_parameters() : parameters,
                    request.format.bf16 ? "bf16" : "fp32");
  return kDone;
}

}  // namespace

Command ExportCommand() {
  return {
      .name = "export",
      .summary =
          "Writes a checkpoint as a Hugging Face model folder, or its adapters as a PEFT folder.",
      .example = "ckpt --out model",
      .operand = Operand::kPath,
      .path = {"CHECKPOINT",
               "an iter_ folder, a --save folder for its latest, a Hugging Face folder or a PEFT "
               "folder"},
      .options = {v1::ExportSettings::descriptor(), v1::AdapterSettings::descriptor()},
      .run = RunExport};
}

}  // namespace ballast::cli
