#include "absl/strings/str_format.h"
#include "features/rules.h"
#include "layout/range.h"

namespace ballast::features {
namespace {

constexpr int kByteVocabulary = 257;

}  // namespace

void CheckVocabulary(Job& job) {
  v1::Args& args = job.mutable_args();
  if (args.tokenizer_type() == "ByteTokenizer") {
    if (!args.has_vocab_size()) args.set_vocab_size(kByteVocabulary);
    if (args.vocab_size() < kByteVocabulary) {
      job.Error({"vocab-size", "tokenizer-type"},
                absl::StrFormat("--vocab-size %d is below ByteTokenizer's %d ids. Remove it, or "
                                "use --tokenizer-type NullTokenizer for data that is already ids.",
                                args.vocab_size(), kByteVocabulary));
    }
  } else if (!args.has_vocab_size()) {
    job.Error({"tokenizer-type", "vocab-size"},
              "NullTokenizer has no vocabulary of its own. Add --vocab-size.");
    return;
  }
  if (!args.has_padded_vocab_size()) {
    args.set_padded_vocab_size(static_cast<int32_t>(
        layout::RoundUp(args.vocab_size(), args.make_vocab_size_divisible_by())));
  }
  if (args.padded_vocab_size() < args.vocab_size() && job.Usable({"vocab-size"})) {
    job.Error({"padded-vocab-size", "tokenizer-type"},
              absl::StrFormat("--padded-vocab-size %d has too few rows for the tokenizer's %d ids. "
                              "Make it at least %d.",
                              args.padded_vocab_size(), args.vocab_size(), args.vocab_size()));
  }
}

}  // namespace ballast::features
