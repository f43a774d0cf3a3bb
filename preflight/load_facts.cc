#include "preflight/load_facts.h"

#include <filesystem>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/publisher.h"
#include "formats/hugging_face/model_folder.h"
#include "plan/model_flags.h"
#include "protocol/diagnostic.h"

namespace ballast::preflight {
namespace {

// It reads manifests alone. The ranks check the tensors as they load them.
absl::Status FindCheckpoint(const v1::Args& args, v1::Facts& facts) {
  if (!args.save().empty()) {
    ABSL_RETURN_IF_ERROR(checkpoint::CheckNoOtherJobSaves(args.save(), ""));
  }
  ABSL_ASSIGN_OR_RETURN(const checkpoint::Start start,
                        checkpoint::ChooseStart({.save = args.save(),
                                                 .load = args.load(),
                                                 .finetune = args.finetune(),
                                                 .must_load = args.exit_on_missing_checkpoint()}));
  if (!start.note.empty()) AddDiagnostic(v1::Diagnostic::NOTE, {"load", "save"}, start.note, facts);
  std::vector<std::string> causes;
  for (const std::filesystem::path& path : start.candidates) {
    if (hugging_face::IsModelFolder(path)) {
      ABSL_ASSIGN_OR_RETURN(*facts.mutable_model(), hugging_face::ReadModelFlags(path));
      facts.set_imports(true);
      return absl::OkStatus();
    }
    absl::StatusOr<v1::CheckpointManifest> manifest = checkpoint::ReadManifest(path);
    if (absl::IsDataLoss(manifest.status())) {
      causes.emplace_back(manifest.status().message());
      continue;
    }
    ABSL_RETURN_IF_ERROR(manifest.status());
    if (args.use_checkpoint_args() || !args.has_num_layers()) {
      *facts.mutable_model() = plan::ModelFlagsOf(manifest->args());
    }
    manifest->clear_expert_layers();
    for (auto* files : {manifest->mutable_files(), manifest->mutable_optimizer_files()}) {
      if (!files->empty()) files->DeleteSubrange(1, files->size() - 1);
    }
    *facts.mutable_checkpoint() = *std::move(manifest);
    return absl::OkStatus();
  }
  return causes.empty() ? absl::OkStatus() : checkpoint::AllDamaged(start, causes);
}

}  // namespace

void AddDiagnostic(v1::Diagnostic::Severity severity, const std::vector<std::string>& flags,
                   std::string_view message, v1::Facts& facts) {
  *facts.add_diagnostics() = MakeDiagnostic(severity, flags, message);
}

void AddLoadFacts(const v1::Args& args, MissingFiles missing, v1::Facts& facts) {
  absl::Status status = FindCheckpoint(args, facts);
  // A `load` that is also `save` is reported as empty even if this machine lacks the folder.
  if (std::error_code ignored; absl::IsFailedPrecondition(status) && !args.load().empty() &&
                               !std::filesystem::exists(args.load(), ignored)) {
    status = absl::NotFoundError(status.message());
  }
  facts.set_load_is_known(status.ok());
  if (absl::IsNotFound(status) && missing == MissingFiles::kUnknown) {
    AddDiagnostic(v1::Diagnostic::NOTE, {"load"},
                  absl::StrCat("The checkpoint is not checked, and the workers must have it: ",
                               status.message()),
                  facts);
  } else if (!status.ok()) {
    const bool about_save = args.load().empty() || absl::IsAlreadyExists(status);
    AddDiagnostic(v1::Diagnostic::ERROR, {about_save ? "save" : "load"}, status.message(), facts);
  }
}

v1::Args WithModelFlags(const v1::Args& args, const v1::Facts& facts) {
  v1::Args own = args;
  // These three were derived from the default tokenizer, which the model's tokenizer replaces.
  if (facts.has_model() && !args.has_tokenizer_type()) {
    own.clear_vocab_size();
    own.clear_padded_vocab_size();
    own.clear_eod_id();
  }
  v1::Args merged = plan::SuppliedFlags(facts.model(), own.has_tokenizer_type());
  merged.MergeFrom(own);
  return merged;
}

}  // namespace ballast::preflight
