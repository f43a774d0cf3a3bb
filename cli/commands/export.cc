#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ballast/v1/trainer.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/model_input.h"
#include "common/text.h"
#include "formats/checkpoint/reader.h"
#include "formats/hugging_face/export.h"
#include "formats/hugging_face/folder_weights.h"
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

absl::Status ReadFromCheckpoint(const Model& model, bool ema, ExportRequest& request) {
  ABSL_ASSIGN_OR_RETURN(checkpoint::Reader opened, checkpoint::Reader::Open(model.path));
  if (ema && !opened.manifest().has_ema_digest()) return NoEmaError(model);
  request.format.bf16 = model.saved_args.bf16();
  request.source = [reader = std::make_shared<checkpoint::Reader>(std::move(opened)), ema](
                       const std::string& name, int64_t first, std::span<float> values) {
    // The optimizer does not update a router's expert bias, so it has no EMA.
    const bool from_ema = ema && !name.ends_with(".expert_bias");
    return reader->Read(from_ema ? kEma : checkpoint::kMasters, name, first, values);
  };
  return absl::OkStatus();
}

void PrintExportResult(const Invocation& invocation, const hugging_face::Exported& exported,
                       int64_t parameters, const char* type) {
  const std::string path = Printable(invocation.Get<v1::ExportSettings>().out());
  if (!invocation.json()) {
    PrintLine(absl::StrFormat("Wrote %s: %s with %s parameters in %s, %s in %s.", path,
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

absl::StatusOr<ExitStatus> RunExport(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::ExportSettings>();
  if (settings.out().empty()) {
    return absl::InvalidArgumentError("`ballast export` needs a folder to write. Add --out DIR.");
  }
  ABSL_ASSIGN_OR_RETURN(const Model model, OpenModel(invocation.operands.front()));
  const v1::Args& args = model.plan.args();
  ExportRequest request{
      .model = hugging_face::ArchitectureOf(plan::ModelFlagsOf(args), plan::ShapeOf(model.plan)),
      .tokenizer = plan::TokenizerOf(model.plan),
      .dropout = model.saved_args,
      .origin = model.origin};
  ABSL_RETURN_IF_ERROR(model.is_hugging_face ? ReadFromFolder(model, settings.ema(), request)
                                             : ReadFromCheckpoint(model, settings.ema(), request));
  if (settings.has_dtype()) request.format.bf16 = settings.dtype() == "bf16";
  if (settings.has_max_shard_size()) request.format.max_shard_bytes = settings.max_shard_size();

  const absl::StatusOr<hugging_face::Exported> exported =
      hugging_face::Export(request, settings.out());
  if (absl::IsDataLoss(exported.status())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The checkpoint is damaged: ", exported.status().message(), " Use an earlier one."));
  }
  ABSL_RETURN_IF_ERROR(exported.status());
  PrintExportResult(invocation, *exported, model.plan.parameters(),
                    request.format.bf16 ? "bf16" : "fp32");
  return kDone;
}

}  // namespace

Command ExportCommand() {
  return {.name = "export",
          .summary = "Writes a checkpoint as a Hugging Face model folder.",
          .example = "ckpt --out model",
          .operand = Operand::kPath,
          .path = {"CHECKPOINT",
                   "an iter_ folder, a --save folder for its latest, or a Hugging Face folder"},
          .options = {v1::ExportSettings::descriptor()},
          .run = RunExport};
}

}  // namespace ballast::cli
