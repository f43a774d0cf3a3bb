#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "features/rules/rules.h"
#include "layout/range.h"

namespace ballast::features {
namespace {

constexpr int kByteVocabulary = 257;

// A job that names tokenizer files but no type gets the type that reads them, because the default
// ByteTokenizer would ignore them.
void InferTokenizerType(Job& job) {
  if (job.Given("tokenizer-type") || job.args().tokenizer_type() != "ByteTokenizer") return;
  if (job.Given("tokenizer-model") || job.Given("tokenizer-name-or-path")) {
    job.mutable_args().set_tokenizer_type("HuggingFaceTokenizer");
  } else if (job.Given("vocab-file")) {
    job.mutable_args().set_tokenizer_type("GPT2BPETokenizer");
  }
}

// Returns the flag that names the tokenizer's file.
std::string CheckTokenizerFiles(bool has_files, Job& job) {
  const v1::Args& args = job.args();
  const bool is_gpt2 = args.tokenizer_type() == "GPT2BPETokenizer";
  job.WarnIfIdle({"vocab-file", "merge-file"}, is_gpt2, "tokenizer-type", "GPT2BPETokenizer");
  job.WarnIfIdle({"tokenizer-model", "tokenizer-name-or-path"}, has_files && !is_gpt2,
                 "tokenizer-type", "HuggingFaceTokenizer");
  const auto need = [&](const std::string& flag, const std::string& path) {
    if (has_files && path.empty()) {
      job.Error({"tokenizer-type", flag},
                absl::StrFormat("%s reads a file. Add --%s PATH.", args.tokenizer_type(), flag));
    }
    return flag;
  };
  if (is_gpt2) {
    need("merge-file", args.merge_file());
    return need("vocab-file", args.vocab_file());
  }
  if (args.has_tokenizer_model() && args.has_tokenizer_name_or_path() &&
      args.tokenizer_model() != args.tokenizer_name_or_path()) {
    job.Warning({"tokenizer-model", "tokenizer-name-or-path"},
                "--tokenizer-model is not read, because --tokenizer-name-or-path names another "
                "tokenizer. Give the path to that flag.");
  }
  return args.has_tokenizer_name_or_path()
             ? need("tokenizer-name-or-path", args.tokenizer_name_or_path())
             : need("tokenizer-model", args.tokenizer_model());
}

void NoteUnreadTokenizer(const std::string& flag, Job& job) {
  const auto names_it = [&flag](const v1::Diagnostic& said) {
    return std::ranges::find(said.flags(), flag) != said.flags().end();
  };
  if (std::ranges::any_of(job.diagnostics(), names_it)) return;
  job.Note({flag}, "The tokenizer has not been read. A worker checks it before the job starts.");
}

// Launch scripts often give the embedding's rows as --vocab-size beside a tokenizer. So that flag
// can only enlarge the tokenizer's vocabulary, and only up to --padded-vocab-size.
void TakeVocabularyFromFiles(const v1::TokenizerPatch& tokenizer, Job& job) {
  v1::Args& args = job.mutable_args();
  const int32_t rows = args.has_padded_vocab_size() ? args.padded_vocab_size() : INT32_MAX;
  args.set_vocab_size(std::max(tokenizer.vocab_size(), std::min(args.vocab_size(), rows)));
  if (!args.has_eod_id() && tokenizer.has_end_of_document()) {
    args.set_eod_id(tokenizer.end_of_document());
  }
}

void CheckByteTokenizer(Job& job) {
  v1::Args& args = job.mutable_args();
  if (!args.has_vocab_size()) args.set_vocab_size(kByteVocabulary);
  if (args.vocab_size() < kByteVocabulary) {
    job.Error({"vocab-size", "tokenizer-type"},
              absl::StrFormat("--vocab-size %d is below ByteTokenizer's %d ids. Remove it, or "
                              "use --tokenizer-type NullTokenizer for data that is already ids.",
                              args.vocab_size(), kByteVocabulary));
    job.MarkUnusable("eod-id");
  }
  if (!args.has_eod_id()) args.set_eod_id(kByteVocabulary - 1);
}

void CheckEmbeddingRows(Job& job) {
  const v1::Args& args = job.args();
  if (!job.Usable({"vocab-size"})) return;
  if (args.padded_vocab_size() < args.vocab_size()) {
    job.Error({"padded-vocab-size", "tokenizer-type"},
              absl::StrFormat("--padded-vocab-size %d has too few rows for the tokenizer's %d ids. "
                              "Make it at least %d.",
                              args.padded_vocab_size(), args.vocab_size(), args.vocab_size()));
  }
  if (args.eod_id() >= args.vocab_size()) {
    job.Error({"eod-id"},
              absl::StrFormat("--eod-id %d is not among the tokenizer's %d ids. Make it lower.",
                              args.eod_id(), args.vocab_size()));
  }
}

}  // namespace

void CheckVocabulary(Job& job) {
  v1::Args& args = job.mutable_args();
  if (!args.has_tokenizer_type()) return;
  InferTokenizerType(job);
  const bool reads_bytes = args.tokenizer_type() == "ByteTokenizer";
  const bool has_files = !reads_bytes && args.tokenizer_type() != "NullTokenizer";
  const std::string file_flag = CheckTokenizerFiles(has_files, job);
  const bool known = !has_files || job.facts().has_tokenizer();
  if (!known) {
    NoteUnreadTokenizer(file_flag, job);
  } else if (has_files) {
    TakeVocabularyFromFiles(job.facts().tokenizer(), job);
  } else if (reads_bytes) {
    CheckByteTokenizer(job);
  } else if (!args.has_vocab_size()) {
    job.Error({"tokenizer-type", "vocab-size"},
              "NullTokenizer has no vocabulary of its own. Add --vocab-size.");
  } else if (!args.has_eod_id()) {
    args.set_eod_id(args.vocab_size() - 1);
  }
  if (!args.has_vocab_size()) return;
  if (!args.has_padded_vocab_size()) {
    args.set_padded_vocab_size(static_cast<int32_t>(
        layout::RoundUp(args.vocab_size(), args.make_vocab_size_divisible_by())));
  }
  if (known) CheckEmbeddingRows(job);
}

}  // namespace ballast::features
