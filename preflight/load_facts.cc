#include "preflight/load_facts.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/checkpoint/adapter_source.h"
#include "formats/checkpoint/assets.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/publisher.h"
#include "formats/checkpoint/start.h"
#include "formats/files/retry.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"
#include "protocol/diagnostic.h"

namespace ballast::preflight {
namespace {

// Drops what grows with the job's size, and which no rule reads.
v1::CheckpointManifest Abridged(v1::CheckpointManifest manifest) {
  manifest.clear_expert_layers();
  for (auto* files : {manifest.mutable_files(), manifest.mutable_optimizer_files()}) {
    if (!files->empty()) files->DeleteSubrange(1, files->size() - 1);
  }
  return manifest;
}

absl::Status AddModelFolder(const std::filesystem::path& path, v1::Facts& facts) {
  ABSL_ASSIGN_OR_RETURN(hugging_face::FolderModel model, hugging_face::ReadModel(path));
  *facts.mutable_model() = std::move(model.flags);
  facts.set_imports(true);
  facts.set_model_is_bf16(model.is_bf16);
  for (const std::string& warning : model.warnings)
    AddDiagnostic(v1::Diagnostic::WARNING, {"load"}, warning, facts);
  return absl::OkStatus();
}

absl::Status AddMegatronCheckpoint(const v1::Args& args, const std::filesystem::path& path,
                                   v1::Facts& facts) {
  // A rank can check a storage's checksum only if it reads all of it, so what is quick to check
  // whole is checked here.
  constexpr int64_t kMaxVerifiedBytes = 512 << 20;
  using Parts = megatron::Checkpoint::Parts;
  const bool continues = !args.finetune() && !facts.load_is_empty() && !args.skip_train();
  ABSL_ASSIGN_OR_RETURN(const auto saved,
                        megatron::Checkpoint::Open(path, continues && !args.no_load_optim()
                                                             ? Parts::kWeightsAndOptimizer
                                                             : Parts::kWeights));
  ABSL_RETURN_IF_ERROR(saved->CheckFiles());
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, saved->Bytes());
  if (bytes <= kMaxVerifiedBytes) {
    ABSL_RETURN_IF_ERROR(saved->Verify());
  }
  const bool names_tokenizer =
      std::ranges::any_of(plan::FlagsWithRole({v1::FlagOptions::ROLE_TOKENIZER}),
                          [&args](const Flag& flag) { return flag.IsPresent(args); });
  if (const std::string missing = saved->FindTokenizer(); !missing.empty() && !names_tokenizer)
    AddDiagnostic(v1::Diagnostic::WARNING, {"load"}, missing, facts);
  for (const std::string& warning : saved->warnings())
    AddDiagnostic(v1::Diagnostic::WARNING, {"load"}, warning, facts);
  const v1::CheckpointManifest& manifest = saved->manifest();
  *facts.mutable_model() = plan::ModelFlagsOf(manifest.args());
  // A release is only a model, like a Hugging Face folder.
  if (!manifest.has_progress()) {
    facts.set_imports(true);
    facts.set_model_is_bf16(manifest.args().bf16());
    for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
      if (flag.options().inheritance() == v1::FlagOptions::INHERITANCE_ON_LOAD)
        flag.Copy(manifest.args(), *facts.mutable_model());
    }
    return absl::OkStatus();
  }
  *facts.mutable_checkpoint() = manifest;
  for (const std::string& warning : saved->resume_warnings()) {
    if (continues) AddDiagnostic(v1::Diagnostic::WARNING, {"load"}, warning, facts);
  }
  return absl::OkStatus();
}

absl::Status AddCheckpoint(const v1::Args& args, const std::filesystem::path& path,
                           v1::Facts& facts) {
  if (megatron::IsCheckpoint(path)) return AddMegatronCheckpoint(args, path, facts);
  ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest manifest, checkpoint::ReadManifest(path));
  ABSL_RETURN_IF_ERROR(checkpoint::ReadAssets(path, manifest).status());
  // A rerun's first run may have had its model's flags from a folder that is gone by now.
  if (args.use_checkpoint_args() || !args.has_num_layers() || facts.is_rerun()) {
    ABSL_ASSIGN_OR_RETURN(*facts.mutable_model(), checkpoint::ModelFlagsOf(path, manifest));
  }
  *facts.mutable_checkpoint() = Abridged(manifest);
  return absl::OkStatus();
}

bool HoldsNothing(const std::filesystem::path& folder) {
  const absl::Status status = checkpoint::CheckpointsAt(folder).status();
  const auto listed = checkpoint::ListCheckpoints(folder);
  return !status.ok() && listed.ok() && listed->empty() && !hugging_face::IsModelFolder(folder);
}

checkpoint::StartRequest RequestOf(const v1::Args& args, v1::Facts& facts) {
  checkpoint::StartRequest request{.save = args.save(),
                                   .load = args.load(),
                                   .step = args.ckpt_step(),
                                   .finetune = args.finetune(),
                                   .must_load = args.exit_on_missing_checkpoint()};
  if (!args.pretrained_checkpoint().empty() && args.load() != args.pretrained_checkpoint() &&
      HoldsNothing(args.load())) {
    facts.set_load_is_empty(true);
    request.load = args.pretrained_checkpoint();
    request.finetune = true;
  }
  if (!checkpoint::MayBeRerun(request)) return request;
  facts.set_is_rerun(true);
  if (const auto back = checkpoint::ChooseStart(request); back.ok() && back->in_save) {
    if (const auto manifest = checkpoint::ReadManifest(back->candidates.front()); manifest.ok()) {
      *facts.mutable_rollback() = Abridged(*manifest);
    }
  }
  return {.save = request.save, .load = request.save};
}

// It reads manifests and assets. The ranks check the tensors as they load them.
absl::StatusOr<std::filesystem::path> FindCheckpoint(const v1::Args& args, v1::Facts& facts) {
  if (!args.save().empty()) {
    ABSL_RETURN_IF_ERROR(checkpoint::CheckNoOtherJobSaves(args.save(), ""));
  }
  ABSL_ASSIGN_OR_RETURN(const checkpoint::Start start,
                        checkpoint::ChooseStart(RequestOf(args, facts)));
  if (!start.note.empty()) {
    AddDiagnostic(start.abandoned.empty() ? v1::Diagnostic::NOTE : v1::Diagnostic::WARNING,
                  {"load", "save"}, start.note, facts);
  }
  std::vector<std::string> causes;
  for (const std::filesystem::path& path : start.candidates) {
    absl::Status status = hugging_face::IsModelFolder(path) ? AddModelFolder(path, facts)
                                                            : AddCheckpoint(args, path, facts);
    if (status.ok()) return path;
    if (!absl::IsDataLoss(status) || hugging_face::IsModelFolder(path)) return status;
    causes.emplace_back(status.message());
  }
  if (causes.empty()) return std::filesystem::path();
  return checkpoint::AllDamaged(start, causes);
}

}  // namespace

void AddDiagnostic(v1::Diagnostic::Severity severity, const std::vector<std::string>& flags,
                   std::string_view message, v1::Facts& facts) {
  *facts.add_diagnostics() = MakeDiagnostic(severity, flags, message);
}

std::filesystem::path AddLoadFacts(const v1::Args& args, MissingFiles missing, v1::Facts& facts) {
  absl::StatusOr<std::filesystem::path> found;
  formats::RetryFor(RetrySeconds(args, missing), [&, before = facts] {
    found = FindCheckpoint(args, facts = before);
    return !absl::IsUnavailable(found.status());
  });
  absl::Status status = found.status();
  // A `load` that is also `save` is reported as empty even if this machine lacks the folder.
  if (std::error_code ignored; absl::IsFailedPrecondition(status) && !args.load().empty() &&
                               !std::filesystem::exists(args.load(), ignored)) {
    status = absl::NotFoundError(status.message());
  }
  facts.set_load_is_known(status.ok());
  if (absl::IsNotFound(status) && missing == MissingFiles::kUnknown) {
    AddDiagnostic(
        v1::Diagnostic::WARNING, {"load"},
        absl::StrCat("--load is not checked, and the workers must have it: ", status.message()),
        facts);
  } else if (!status.ok()) {
    const bool about_save = args.load().empty() || absl::IsAlreadyExists(status);
    AddDiagnostic(v1::Diagnostic::ERROR, {about_save ? "save" : "load"}, status.message(), facts);
  }
  return found.value_or("");
}

v1::Args WithAdapterBase(v1::Args args, v1::Facts& facts) {
  if (!hugging_face::IsAdapterFolder(args.load()) || args.has_lora_load()) return args;
  const auto adapter = checkpoint::AdapterSource::Open(args.load());
  const auto base = adapter.ok() ? adapter->FindBase() : adapter.status();
  if (!base.ok()) {
    AddDiagnostic(v1::Diagnostic::ERROR, {"load"}, base.status().message(), facts);
    return args;
  }
  facts.set_adapter_base(Printable(base->string()));
  args.set_lora_load(args.load());
  args.set_load(facts.adapter_base());
  args.set_finetune(true);
  return args;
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
  if (!own.has_semantics_version() && Resumes(own, facts)) {
    merged.set_semantics_version(plan::SemanticsOf(facts.checkpoint()));
  }
  return merged;
}

}  // namespace ballast::preflight
