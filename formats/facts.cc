#include "formats/facts.h"

#include <new>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/dataset.h"
#include "formats/load_facts.h"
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

}  // namespace

v1::Facts ReadFacts(const v1::Args& flags, MissingFiles missing) {
  v1::Facts facts;
  if (missing == MissingFiles::kError) CheckOutputs(flags, facts);
  AddLoadFacts(flags, missing, facts);
  const v1::Args args = WithModelFlags(flags, facts);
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
