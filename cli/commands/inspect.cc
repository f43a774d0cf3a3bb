#include <cstdint>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/reader.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"
#include "plan/megatron_manifest.h"

namespace ballast::cli {
namespace {

absl::StatusOr<v1::CheckpointDescription> DescribeManifest(const std::filesystem::path& path,
                                                           const v1::CheckpointManifest& manifest) {
  v1::CheckpointDescription description;
  description.set_path(Printable(path.string()));
  description.set_format_version(manifest.format_version());
  description.set_iteration(manifest.progress().iteration());
  description.set_parameters(manifest.parameters());
  description.set_weights_digest(manifest.weights_digest());
  if (manifest.has_ema_digest()) description.set_ema_digest(manifest.ema_digest());
  description.set_has_optimizer_state(!manifest.optimizer_files().empty());
  description.set_consumed_samples(manifest.progress().consumed_samples());
  description.set_ranks(manifest.files_size());
  for (const auto* files : {&manifest.files(), &manifest.optimizer_files()}) {
    for (const auto& file : *files) description.set_bytes(description.bytes() + file.bytes());
  }
  description.set_job_id(manifest.job_id());
  *description.mutable_args() = manifest.args();
  ABSL_ASSIGN_OR_RETURN(const auto base, checkpoint::FindKept(path, manifest.base()));
  ABSL_ASSIGN_OR_RETURN(const auto reference, checkpoint::FindKept(path, manifest.reference()));
  description.set_base(Printable(base.string()));
  description.set_reference(Printable(reference.string()));
  if (manifest.progress().has_validation_loss())
    description.set_validation_loss(manifest.progress().validation_loss());
  return description;
}

// It prints what a job that loads the checkpoint would be warned of.
absl::StatusOr<v1::CheckpointDescription> DescribeMegatrons(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(
      const auto saved,
      megatron::Checkpoint::Open(path, megatron::Checkpoint::Parts::kWeightsAndOptimizer));
  ABSL_RETURN_IF_ERROR(saved->CheckFiles());
  ABSL_RETURN_IF_ERROR(saved->Verify());
  ABSL_ASSIGN_OR_RETURN(const uint64_t digest, saved->Digest());
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, saved->Bytes());
  if (const std::string missing = saved->FindTokenizer(); !missing.empty())
    PrintErrorLine(absl::StrCat("warning: ", missing));
  for (const auto* warnings : {&saved->warnings(), &saved->resume_warnings()}) {
    for (const std::string& warning : *warnings) PrintErrorLine(absl::StrCat("warning: ", warning));
  }
  ABSL_ASSIGN_OR_RETURN(v1::CheckpointDescription description,
                        DescribeManifest(path, saved->manifest()));
  description.set_weights_digest(checkpoint::DigestText(digest));
  description.set_bytes(bytes);
  description.set_ranks(saved->ranks());
  return description;
}

absl::StatusOr<v1::CheckpointDescription> DescribeCheckpoint(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto candidates, checkpoint::CheckpointsAt(path));
  if (megatron::IsCheckpoint(candidates.front())) return DescribeMegatrons(candidates.front());
  ABSL_ASSIGN_OR_RETURN(const checkpoint::Reader reader,
                        checkpoint::Reader::Open(candidates.front()));
  ABSL_RETURN_IF_ERROR(reader.Verify());
  return DescribeManifest(candidates.front(), reader.manifest());
}

void PrintCheckpoint(const v1::CheckpointDescription& description) {
  const v1::Args& args = description.args();
  std::string model =
      absl::StrFormat("%s of width %d", Plural(args.num_layers(), "layer"), args.hidden_size());
  if (args.has_num_experts()) {
    absl::StrAppendFormat(&model, ", top-%d of %s", args.moe_router_topk(),
                          Plural(args.num_experts(), "expert"));
  }
  if (args.mtp_num_layers() > 0)
    absl::StrAppend(&model, ", ", Plural(args.mtp_num_layers(), "prediction module"));
  const bool is_megatrons = description.job_id() == plan::kMegatronJobId;
  std::vector<std::vector<std::string>> rows = {
      {"Checkpoint",
       absl::StrCat(description.path(), ": whole",
                    is_megatrons ? "" : absl::StrCat(", format ", description.format_version()))},
      {"Step", absl::StrFormat("%d of %d, after %s samples", description.iteration(),
                               args.train_iters(), FormatCount(description.consumed_samples()))},
      {"Model", model},
      {"Parameters", FormatCount(description.parameters())},
      {"Tokenizer", absl::StrFormat("%s, %s ids", args.tokenizer_type(),
                                    FormatCount(args.has_vocab_size() ? args.vocab_size()
                                                                      : args.padded_vocab_size()))},
      {"Optimizer state", description.has_optimizer_state() ? "yes" : "no"},
      {"Written by", absl::StrFormat("%s%s on %s", is_megatrons ? "" : "job ", description.job_id(),
                                     Plural(description.ranks(), "rank"))},
      {"Size", FormatBytes(description.bytes())},
      {"Weights digest", description.weights_digest()}};
  if (description.has_ema_digest()) rows.push_back({"EMA digest", description.ema_digest()});
  if (!args.lora_target_modules().empty()) {
    rows.push_back({"Adapters", absl::StrFormat("rank %d on %s", args.lora_r(),
                                                absl::StrJoin(args.lora_target_modules(), " "))});
  }
  if (!description.base().empty()) rows.push_back({"Base", description.base()});
  if (!description.reference().empty()) rows.push_back({"Reference", description.reference()});
  if (description.has_validation_loss())
    rows.push_back({"Validation loss", absl::StrFormat("%.4f", description.validation_loss())});
  PrintTable(rows);
}

absl::StatusOr<ExitStatus> RunInspect(const Invocation& invocation) {
  const absl::StatusOr<v1::CheckpointDescription> description =
      DescribeCheckpoint(invocation.operands.front());
  if (absl::IsDataLoss(description.status())) {
    return absl::InvalidArgumentError(
        absl::StrCat("The checkpoint is damaged: ", description.status().message(),
                     " Use an earlier one; a job that loads the folder does so by itself."));
  }
  if (!description.ok()) return absl::InvalidArgumentError(description.status().message());
  invocation.json() ? PrintJson(*description) : PrintCheckpoint(*description);
  return kDone;
}

}  // namespace

Command InspectCommand() {
  return {.name = "inspect",
          .summary = "Verifies every byte of a checkpoint, and describes it.",
          .example = "ckpt",
          .operand = Operand::kPath,
          .path = {"CHECKPOINT", "an iter_ folder, or a --save folder for its latest"},
          .run = RunInspect};
}

}  // namespace ballast::cli
