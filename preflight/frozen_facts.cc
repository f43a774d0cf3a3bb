#include "preflight/frozen_facts.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/adapter_source.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/manifest.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"
#include "preflight/load_facts.h"

namespace ballast::preflight {

namespace {

absl::StatusOr<std::filesystem::path> AddAdapter(const std::filesystem::path& path,
                                                 v1::Facts& facts) {
  ABSL_ASSIGN_OR_RETURN(const auto source, checkpoint::AdapterSource::Open(path));
  *facts.mutable_adapter() = source.flags;
  if (!source.peft) return source.folder;
  facts.set_adapter_parameters(source.peft->elements());
  if (source.peft->config().dropout > 0) {
    AddDiagnostic(v1::Diagnostic::WARNING, {"lora-load"},
                  "The adapters were trained with a lora_dropout, and go on without one.", facts);
  }
  return source.folder;
}

absl::Status AddReference(const std::filesystem::path& path, v1::Facts& facts) {
  if (hugging_face::IsModelFolder(path)) {
    ABSL_ASSIGN_OR_RETURN(const hugging_face::FolderModel model, hugging_face::ReadModel(path));
    *facts.mutable_reference() = model.flags;
    return absl::OkStatus();
  }
  if (!hugging_face::IsAdapterFolder(path)) {
    ABSL_ASSIGN_OR_RETURN(const auto candidates, checkpoint::CheckpointsAt(path));
    if (megatron::IsCheckpoint(candidates.front())) {
      ABSL_ASSIGN_OR_RETURN(
          const auto saved,
          megatron::Checkpoint::Open(candidates.front(), megatron::Checkpoint::Parts::kWeights));
      saved->FindTokenizer();
      *facts.mutable_reference() = saved->manifest().args();
      return saved->CheckFiles();
    }
    ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest manifest,
                          checkpoint::ReadManifest(candidates.front()));
    if (!checkpoint::HoldsAdapters(manifest)) {
      *facts.mutable_reference() = manifest.args();
      return absl::OkStatus();
    }
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "--ref-model %s holds only adapters. Merge them with `ballast export`, or remove the flag to "
      "take what the job loads as its reference.",
      Quoted(path.string())));
}

}  // namespace

std::filesystem::path AddFrozenFacts(const v1::Args& args, const std::filesystem::path& loaded,
                                     MissingFiles missing, v1::Facts& facts) {
  const auto report = [&](const char* flag, const absl::Status& status) {
    if (absl::IsNotFound(status) && missing == MissingFiles::kUnknown) {
      AddDiagnostic(v1::Diagnostic::WARNING, {flag},
                    absl::StrCat("--", flag, " is not checked, and the workers must have it: ",
                                 status.message()),
                    facts);
    } else if (!status.ok()) {
      AddDiagnostic(v1::Diagnostic::ERROR, {flag}, status.message(), facts);
    }
  };
  const v1::CheckpointManifest& saved = facts.checkpoint();
  const bool resumes = Resumes(args, facts);
  std::filesystem::path folder = facts.has_checkpoint() ? loaded : "";
  if (checkpoint::HoldsAdapters(saved)) {
    report("load", AddAdapter(loaded, facts).status());
    report(
        "load",
        resumes
            ? checkpoint::FindKept(loaded, saved.base()).status()
            : checkpoint::AdapterSource{.folder = loaded, .manifest = saved}.FindBase().status());
    if (!resumes && args.has_lora_load()) {
      report("lora-load",
             absl::FailedPreconditionError(
                 "--load holds adapters too. Give it their base, or remove --lora-load."));
    }
  } else if (args.has_lora_load()) {
    const absl::StatusOr<std::filesystem::path> found = AddAdapter(args.lora_load(), facts);
    report("lora-load", found.status());
    folder = found.value_or(folder);
  }
  if (args.stage() != "dpo") return folder;
  if (resumes && saved.args().stage() == "dpo") {
    report("load", checkpoint::FindKept(loaded, saved.reference()).status());
  } else if (args.has_ref_model()) {
    report("ref-model", AddReference(args.ref_model(), facts));
  }
  return folder;
}

}  // namespace ballast::preflight
