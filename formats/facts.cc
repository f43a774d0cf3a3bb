#include "formats/facts.h"

#include <new>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/publisher.h"
#include "formats/dataset.h"
#include "formats/load_trace_writer.h"
#include "formats/output_file.h"

namespace ballast::formats {
namespace {

// A daemon must answer for one job's file, and go on to the next.
absl::StatusOr<Dataset> TryToOpen(const v1::Args& args, const v1::TokenizerPatch& tokenizer) {
  try {
    return Dataset::Open(args, tokenizer);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        Quoted(args.data_path(0)) +
        " does not fit in memory. Preprocess it into a .bin/.idx pair.");
  }
}

void Report(v1::Diagnostic::Severity severity, std::initializer_list<const char*> flags,
            std::string_view message, v1::Facts& facts) {
  v1::Diagnostic& diagnostic = *facts.add_diagnostics();
  diagnostic.set_severity(severity);
  for (const char* flag : flags) diagnostic.add_flags(flag);
  diagnostic.set_message(message);
}

void CheckOutputs(const v1::Args& args, v1::Facts& facts) {
  const auto check = [&facts](const char* flag, const std::string& path, const auto& probe) {
    const absl::Status status = path.empty() ? absl::OkStatus() : probe(path);
    if (status.ok()) return;
    Report(v1::Diagnostic::ERROR, {flag},
           absl::StrCat(status.message(), " Give --", flag, " another path."), facts);
  };
  check("tensorboard-dir", args.tensorboard_dir(), CheckFolderIsWritable);
  check("expert-load-trace", args.expert_load_trace(), LoadTraceWriter::CheckPath);
  check("save", args.save(), CheckFolderIsWritable);
}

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
  if (!start.note.empty()) Report(v1::Diagnostic::NOTE, {"load", "save"}, start.note, facts);
  std::vector<std::string> causes;
  for (const std::filesystem::path& path : start.candidates) {
    absl::StatusOr<v1::CheckpointManifest> manifest = checkpoint::ReadManifest(path);
    if (absl::IsDataLoss(manifest.status())) {
      causes.emplace_back(manifest.status().message());
      continue;
    }
    ABSL_RETURN_IF_ERROR(manifest.status());
    manifest->clear_expert_layers();
    for (auto* files : {manifest->mutable_files(), manifest->mutable_optimizer_files()}) {
      if (!files->empty()) files->DeleteSubrange(1, files->size() - 1);
    }
    *facts.mutable_checkpoint() = *std::move(manifest);
    return absl::OkStatus();
  }
  return causes.empty() ? absl::OkStatus() : checkpoint::AllDamaged(start, causes);
}

void CheckCheckpoints(const v1::Args& args, MissingFiles missing, v1::Facts& facts) {
  const absl::Status status = FindCheckpoint(args, facts);
  if (absl::IsNotFound(status) && missing == MissingFiles::kUnknown) {
    Report(v1::Diagnostic::NOTE, {"load"},
           absl::StrCat("The checkpoint is not checked, and the workers must have it: ",
                        status.message()),
           facts);
  } else if (!status.ok()) {
    const bool about_save = args.load().empty() || absl::IsAlreadyExists(status);
    Report(v1::Diagnostic::ERROR, {about_save ? "save" : "load"}, status.message(), facts);
  }
}

}  // namespace

v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing) {
  v1::Facts facts;
  if (missing == MissingFiles::kError) CheckOutputs(args, facts);
  CheckCheckpoints(args, missing, facts);
  if (args.mock_data() || args.data_path().size() != 1 || !args.has_vocab_size() ||
      !layout::ParseSplit(args.split()).ok()) {
    return facts;
  }
  v1::TokenizerPatch tokenizer;
  tokenizer.set_type(args.tokenizer_type());
  tokenizer.set_vocab_size(args.vocab_size());
  const absl::StatusOr<Dataset> dataset = TryToOpen(args, tokenizer);
  if (dataset.ok()) {
    facts.set_data_bytes(dataset->ResidentBytes());
    for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
      facts.add_split_tokens(dataset->TokensIn(split));
    }
  } else if (absl::IsNotFound(dataset.status()) && missing == MissingFiles::kUnknown) {
    facts.set_data_unknown(dataset.status().message());
  } else {
    facts.set_data_error(dataset.status().message());
  }
  return facts;
}

}  // namespace ballast::formats
