#include "preflight/facts.h"

#include <algorithm>
#include <new>
#include <optional>

#include "absl/strings/str_cat.h"
#include "data/dataset.h"
#include "formats/files/output_file.h"
#include "formats/reports/load_trace_writer.h"
#include "formats/tokenizer/files.h"
#include "formats/tokenizer/tokenizer.h"
#include "plan/data.h"
#include "plan/read.h"
#include "preflight/load_facts.h"

namespace ballast::preflight {
namespace {

// A daemon must answer for one job's file, and go on to the next.
absl::StatusOr<Dataset> TryToOpen(const v1::Args& args, const v1::TokenizerPatch& tokenizer) {
  try {
    return Dataset::Open(args, tokenizer);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "The data does not fit in memory. Preprocess it into a .bin/.idx pair.");
  }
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

const char* TokenizerFlag(const v1::Args& args) {
  if (args.tokenizer_type() == "GPT2BPETokenizer") return "vocab-file";
  return args.has_tokenizer_name_or_path() ? "tokenizer-name-or-path" : "tokenizer-model";
}

// Returns the tokenizer to check the data with, unless it is at fault.
std::optional<v1::TokenizerPatch> AddTokenizerFacts(const v1::Args& args, MissingFiles missing,
                                                    v1::Facts& facts) {
  v1::TokenizerPatch patch = plan::TokenizerOf(args);
  if (args.tokenizer_type() == "NullTokenizer" && !args.has_vocab_size()) return std::nullopt;
  const bool lacks_merges =
      args.tokenizer_type() == "GPT2BPETokenizer" && args.merge_file().empty();
  if (HasFiles(patch) && (patch.path().empty() || lacks_merges)) return std::nullopt;
  // The facts are the files' own, and the rules put --eod-id over them.
  v1::TokenizerPatch own = patch;
  own.clear_end_of_document();
  const auto tokenizer = OpenTokenizer(own);
  if (absl::IsNotFound(tokenizer.status()) && missing == MissingFiles::kUnknown) {
    Report(v1::Diagnostic::NOTE, {TokenizerFlag(args)},
           absl::StrCat("The tokenizer is not checked, and the workers must have it: ",
                        tokenizer.status().message()),
           facts);
    patch.set_vocab_size(kMaxTokenIds);
    return patch;
  }
  if (!tokenizer.ok()) {
    Report(v1::Diagnostic::ERROR, {TokenizerFlag(args)}, tokenizer.status().message(), facts);
    return std::nullopt;
  }
  const int32_t size = (*tokenizer)->vocabulary_size();
  own.set_vocab_size(size);
  if (const int32_t end = (*tokenizer)->end_of_document(); end >= 0) own.set_end_of_document(end);
  if (HasFiles(patch)) *facts.mutable_tokenizer() = own;
  const int32_t rows = args.has_padded_vocab_size() ? args.padded_vocab_size() : kMaxTokenIds;
  patch.set_vocab_size(std::max(size, std::min(args.vocab_size(), rows)));
  return patch;
}

void AddDataFacts(const v1::Args& args, const v1::TokenizerPatch& tokenizer, MissingFiles missing,
                  v1::Facts& facts) {
  const auto sources = DataSourcesOf(args);
  if (args.mock_data() || !sources.ok() || sources->empty() ||
      !layout::ParseSplit(args.split()).ok()) {
    return;
  }
  const absl::StatusOr<Dataset> dataset = TryToOpen(args, tokenizer);
  if (dataset.ok()) {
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
  AddLoadFacts(args, missing, facts);
  const v1::Args merged = WithModelFlags(args, facts);
  // The tokenizer is that of a model which is not here.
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
  return facts;
}

}  // namespace ballast::preflight
