#include "formats/facts.h"

#include <new>

#include "common/text.h"
#include "formats/dataset.h"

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

}  // namespace

v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing) {
  v1::Facts facts;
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
