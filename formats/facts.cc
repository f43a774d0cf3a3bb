#include "formats/facts.h"

#include "formats/dataset.h"

namespace ballast::formats {

v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing) {
  v1::Facts facts;
  if (args.mock_data() || args.data_path().size() != 1 || !args.has_vocab_size() ||
      !layout::ParseSplit(args.split()).ok()) {
    return facts;
  }
  v1::TokenizerPatch tokenizer;
  tokenizer.set_type(args.tokenizer_type());
  tokenizer.set_vocab_size(args.vocab_size());
  const absl::StatusOr<Dataset> dataset = Dataset::Open(args, tokenizer);
  if (dataset.ok()) {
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
