#include "preflight/facts.h"

#include <algorithm>
#include <new>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/dataset.h"
#include "data/document_order.h"
#include "formats/checkpoint/assets.h"
#include "formats/files/output_file.h"
#include "formats/files/retry.h"
#include "formats/reports/load_trace_writer.h"
#include "formats/tokenizer/files.h"
#include "formats/tokenizer/tokenizer.h"
#include "plan/data.h"
#include "preflight/confinement.h"
#include "preflight/load_facts.h"

namespace ballast::preflight {
namespace {

// Oversized data gets an error that names it, and does not end the check.
absl::StatusOr<data::Dataset> TryToOpen(const DataConfig& config) {
  try {
    return data::Dataset::Open(config);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "The data does not fit in memory. Preprocess it into a .bin/.idx pair.");
  }
}

void CheckOutputs(const v1::Args& args, v1::Facts& facts) {
  const auto check = [&facts](const char* flag, const std::string& path, const auto& probe) {
    const absl::Status status = path.empty() ? absl::OkStatus() : probe(path);
    if (status.ok()) return;
    AddDiagnostic(v1::Diagnostic::ERROR, {flag},
                  absl::StrCat(status.message(), " Give --", flag, " another path."), facts);
  };
  check("tensorboard-dir", args.tensorboard_dir(), formats::CheckFolderIsWritable);
  check("expert-load-trace", args.expert_load_trace(), formats::LoadTraceWriter::CheckPath);
  check("save", args.save(), formats::CheckFolderIsWritable);
}

const char* TokenizerFlag(const v1::Args& args) {
  if (args.tokenizer_type() == "GPT2BPETokenizer") return "vocab-file";
  return args.has_tokenizer_name_or_path() ? "tokenizer-name-or-path" : "tokenizer-model";
}

// Returns the tokenizer to check the data with, or nothing if its flags or files are faulty.
std::optional<v1::TokenizerPatch> AddTokenizerFacts(const v1::Args& args, MissingFiles missing,
                                                    v1::Facts& facts) {
  v1::TokenizerPatch patch = plan::TokenizerOf(args);
  if (args.tokenizer_type() == "NullTokenizer" && !args.has_vocab_size()) return std::nullopt;
  const bool lacks_merges =
      args.tokenizer_type() == "GPT2BPETokenizer" && args.merge_file().empty();
  if (formats::HasFiles(patch) && (patch.path().empty() || lacks_merges)) return std::nullopt;
  // The facts hold the EOD token that the files name. The rules let --eod-id override it.
  v1::TokenizerPatch own = patch;
  own.clear_end_of_document();
  const auto tokenizer = formats::OpenTokenizer(own);
  if (absl::IsNotFound(tokenizer.status()) && missing == MissingFiles::kUnknown) {
    AddDiagnostic(v1::Diagnostic::NOTE, {TokenizerFlag(args)},
                  absl::StrCat("The tokenizer is not checked, and the workers must have it: ",
                               tokenizer.status().message()),
                  facts);
    patch.set_vocab_size(formats::kMaxTokenIds);
    return patch;
  }
  if (!tokenizer.ok()) {
    AddDiagnostic(v1::Diagnostic::ERROR, {TokenizerFlag(args)}, tokenizer.status().message(),
                  facts);
    return std::nullopt;
  }
  const int32_t size = (*tokenizer)->vocabulary_size();
  own.set_vocab_size(size);
  if (const int32_t end = (*tokenizer)->end_of_document(); end >= 0) own.set_end_of_document(end);
  if (formats::HasFiles(patch)) *facts.mutable_tokenizer() = own;
  const int32_t rows =
      args.has_padded_vocab_size() ? args.padded_vocab_size() : formats::kMaxTokenIds;
  patch.set_vocab_size(std::max(size, std::min(args.vocab_size(), rows)));
  return patch;
}

void AddDataFacts(const v1::Args& args, const v1::TokenizerPatch& tokenizer, MissingFiles missing,
                  v1::Facts& facts) {
  // The rules report data flags that cannot be parsed.
  absl::StatusOr<DataConfig> config = plan::DataConfigOf(args, tokenizer);
  if (args.mock_data() || !config.ok() || config->sources.empty()) return;
  config->checks_whole_index = true;
  absl::StatusOr<data::Dataset> dataset;
  formats::RetryFor(RetrySeconds(args, missing), [&] {
    dataset = TryToOpen(*config);
    return !absl::IsUnavailable(dataset.status());
  });
  if (dataset.ok()) {
    if (facts.has_checkpoint()) {
      for (v1::DataFingerprint& source : dataset->Fingerprints())
        *facts.add_data() = std::move(source);
    }
    if (config->shuffles_documents && dataset->MostDocuments() > data::kShuffledDocuments) {
      AddDiagnostic(v1::Diagnostic::NOTE, {config->sources.front().flag},
                    absl::StrFormat("Documents are shuffled among their nearest %s, and in "
                                    "Megatron among all. Samples are shuffled among all in both. "
                                    "If a sample should mix distant documents, shuffle the corpus.",
                                    FormatCount(data::kShuffledDocuments)),
                    facts);
    }
    facts.set_data_bytes(dataset->ResidentBytes());
    for (const int64_t tokens : dataset->SplitTokensBySource()) facts.add_split_tokens(tokens);
  } else if (absl::IsNotFound(dataset.status()) && missing == MissingFiles::kUnknown) {
    facts.set_data_unknown(dataset.status().message());
  } else {
    facts.set_data_error(dataset.status().message());
  }
}

}  // namespace

v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing, const Roots& roots) {
  v1::Facts facts;
  if (missing == MissingFiles::kError) CheckOutputs(args, facts);
  const std::filesystem::path loaded = AddLoadFacts(args, missing, facts);
  const v1::Args merged = WithModelFlags(args, facts);
  // The tokenizer will come from a model that this machine cannot read.
  if (!merged.has_tokenizer_type() && !merged.has_vocab_size() && !merged.load().empty() &&
      !facts.load_is_known())
    return facts;
  if (facts.has_model()) {
    const auto outside = roots.Check(merged);
    facts.mutable_diagnostics()->Add(outside.begin(), outside.end());
    if (!outside.empty()) return facts;
  }
  if (const auto tokenizer = AddTokenizerFacts(merged, missing, facts)) {
    AddDataFacts(merged, *tokenizer, missing, facts);
  }
  if (facts.has_checkpoint() && facts.has_tokenizer()) {
    if (const absl::Status same =
            checkpoint::CheckSameTokenizer(facts.tokenizer(), loaded, facts.checkpoint());
        !same.ok()) {
      AddDiagnostic(v1::Diagnostic::ERROR, {TokenizerFlag(merged), "load"}, same.message(), facts);
    }
  }
  return facts;
}

v1::Facts ReadFactsConfined(const v1::CheckRequest& request) {
  v1::Facts facts;
  absl::StatusOr<Roots> roots = Roots::Open({request.roots().begin(), request.roots().end()});
  if (!roots.ok()) {
    AddDiagnostic(v1::Diagnostic::ERROR, {}, roots.status().message(), facts);
    return facts;
  }
  for (const std::string& secret : request.secrets()) roots->AddSecret(secret);
  for (v1::Diagnostic& error : roots->Check(request.args()))
    *facts.add_diagnostics() = std::move(error);
  // Without Landlock the check above is all that there is, and each trainer says so.
  Confine(*roots, /*uses_gpu=*/false);
  if (facts.diagnostics().empty()) facts = ReadFacts(request.args(), MissingFiles::kError, *roots);
  if (const auto warning = roots->WarnOfProfileFolder(request.args()))
    *facts.add_diagnostics() = *warning;
  return facts;
}

}  // namespace ballast::preflight
