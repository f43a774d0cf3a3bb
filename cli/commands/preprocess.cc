#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ballast/v1/trainer.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/display/progress.h"
#include "cli/local/chat_input.h"
#include "common/system/signals.h"
#include "common/text.h"
#include "data/conversations/preparer.h"
#include "data/conversations/record.h"
#include "data/corpus.h"
#include "data/json_line.h"
#include "data/preprocess.h"
#include "features/rules/rules.h"
#include "formats/files/text_file.h"
#include "plan/data.h"
#include "worker/agent/machine.h"

namespace ballast::cli {
namespace {

// As in Megatron, ids are stored as int32 by default from this vocabulary size up.
constexpr int32_t kMinInt32Vocabulary = 65'500;
constexpr int32_t kMaxUint16Vocabulary = 1 << 16;

// It also reports a missing input, which would otherwise show only after hours of work on the
// others.
absl::StatusOr<int64_t> TotalBytes(const std::vector<std::string>& inputs) {
  int64_t total = 0;
  for (const std::string& input : inputs) {
    if (access(input.c_str(), R_OK) != 0) return formats::FileError(input, errno);
    std::error_code no_size;
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(input, no_size));
    if (!no_size) total += bytes;
  }
  return total;
}

absl::StatusOr<data::PreprocessOptions> PreprocessOptionsFrom(
    const v1::PreprocessSettings& settings, const formats::Tokenizer& tokenizer) {
  data::PreprocessOptions options{
      .inputs = {settings.input().begin(), settings.input().end()},
      .threads = settings.has_workers() ? settings.workers() : agent::UsableCores()};
  if (!settings.json_keys().empty()) options.json_keys.clear();
  for (const std::string& key : settings.json_keys()) {
    if (std::ranges::count(options.json_keys, key) == 0) options.json_keys.push_back(key);
  }
  if (settings.append_eod()) {
    options.appended_id = settings.has_eod_id() ? settings.eod_id() : tokenizer.end_of_document();
    if (*options.appended_id < 0) return data::NoEndOfDocument();
  } else if (settings.has_eod_id()) {
    PrintErrorLine("warning: --eod-id does nothing without --append-eod. Add that, or remove it.");
  }
  return options;
}

absl::StatusOr<bool> StoresInt32(const v1::PreprocessSettings& settings, int32_t ids) {
  if (!settings.has_dtype()) return ids >= kMinInt32Vocabulary;
  if (settings.dtype() == "int32" || ids <= kMaxUint16Vocabulary)
    return settings.dtype() == "int32";
  return absl::InvalidArgumentError(absl::StrFormat(
      "--dtype uint16 holds ids up to 65,535, and these go up to %s. Remove it, or make it int32.",
      FormatCount(ids - 1)));
}

void PrintPreprocessResult(const std::string& prefix, const data::IndexedWriter& writer,
                           bool json) {
  if (!json) {
    PrintLine(absl::StrFormat("Wrote %s tokens of %s. Train on them with --data-path %s",
                              FormatCount(writer.tokens()), Plural(writer.documents(), "document"),
                              Quoted(prefix)));
    return;
  }
  v1::PreprocessResult result;
  result.set_prefix(Printable(prefix));
  result.set_documents(writer.documents());
  result.set_tokens(writer.tokens());
  PrintJson(result);
}

// Upstream's flags go through a job's rules, so that they mean the same in both places.
absl::StatusOr<v1::TokenizerPatch> TokenizerNamedByJobFlags(
    const v1::PreprocessSettings& settings) {
  const v1::Facts facts;
  features::Job job(facts);
  v1::Args& args = job.mutable_args();
  for (const Flag& own : FlagsOf(v1::PreprocessSettings::descriptor())) {
    const std::optional<Flag> flag = FindFlag(v1::Args::descriptor(), own.name());
    if (!flag || !own.IsPresent(settings) || own.name() == "eod-id") continue;
    ABSL_RETURN_IF_ERROR(flag->Set({own.Text(settings)}, args));
    ABSL_RETURN_IF_ERROR(flag->Check(args));
    job.MarkGiven(own.name());
  }
  args.set_tokenizer_type(args.tokenizer_type());
  features::CheckVocabulary(job);
  for (const v1::Diagnostic& diagnostic : job.diagnostics()) {
    if (diagnostic.severity() == v1::Diagnostic::ERROR)
      return absl::InvalidArgumentError(diagnostic.message());
    if (diagnostic.severity() == v1::Diagnostic::WARNING)
      PrintErrorLine("warning: " + diagnostic.message());
  }
  return plan::TokenizerOf(args);
}

absl::StatusOr<v1::TokenizerPatch> NamedTokenizer(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::PreprocessSettings>();
  const auto& named = invocation.Get<v1::TokenizerSettings>();
  if (named.has_tokenizer() &&
      (settings.has_tokenizer_type() || settings.has_tokenizer_model() ||
       settings.has_tokenizer_name_or_path() || settings.has_vocab_file())) {
    return absl::InvalidArgumentError(
        "--tokenizer and a job's tokenizer flags both name the tokenizer. Remove one of them.");
  }
  ABSL_ASSIGN_OR_RETURN(v1::TokenizerPatch patch, named.has_tokenizer()
                                                      ? formats::FindTokenizer(named.tokenizer())
                                                      : TokenizerNamedByJobFlags(settings));
  patch.set_add_special_tokens(
      !invocation.Get<v1::SpecialTokenSettings>().tokenizer_hf_no_include_special_tokens());
  return patch;
}

// The watcher ends the process itself, because the main thread may be blocked on a pipe.
[[noreturn]] void ExitInterrupted() {
  PrintErrorLine("\nerror: Interrupted. The unfinished files are removed.");
  std::_Exit(kFailed);
}

// Without a flag that says so, a file is conversations if its first record is one, and has no text.
bool StartsWithConversation(const v1::PreprocessSettings& settings) {
  const std::string& path = settings.input(0);
  if (std::error_code ignored; !settings.json_keys().empty() || path.ends_with(".txt") ||
                               !std::filesystem::is_regular_file(path, ignored))
    return false;
  absl::StatusOr<data::RecordFile> file = data::RecordFile::Open(path);
  const auto first = file.ok() ? file->Next().value_or(std::nullopt) : std::nullopt;
  return first && !data::TextOfJsonLine(first->json, "text").ok() &&
         data::ParseRecord(first->json, {}).ok();
}

absl::Status PrepareConversations(const Invocation& invocation, data::PreprocessOptions options,
                                  int64_t total_bytes, const data::RecordEncoder& encoder) {
  const std::string& prefix = invocation.Get<v1::PreprocessSettings>().output_prefix();
  BlockStopSignals();
  ABSL_ASSIGN_OR_RETURN(const auto preparer, data::Preparer::Create(prefix));
  const StopSignalWatcher watcher([&preparer](int) {
    preparer->Discard();
    ExitInterrupted();
  });
  {
    PreprocessBar bar(total_bytes);
    options.on_progress = [&](int64_t bytes) { bar.Update(bytes, preparer->tokens()); };
    ABSL_RETURN_IF_ERROR(preparer->Run(options, encoder));
  }
  for (const std::string& warning : preparer->tally().Warnings())
    PrintErrorLine("warning: " + warning);
  if (preparer->records() == 0)
    return absl::InvalidArgumentError("No token of the input would be trained. Check --input.");
  ABSL_RETURN_IF_ERROR(preparer->Commit());
  v1::PreprocessResult result;
  result.set_prefix(Printable(prefix));
  result.set_documents(preparer->records());
  result.set_tokens(preparer->tokens());
  result.set_trained_tokens(preparer->labels());
  result.set_skipped(preparer->tally().skipped());
  result.set_truncated(preparer->tally().truncated());
  invocation.json() ? PrintJson(result)
                    : PrintLine(absl::StrFormat(
                          "Wrote %s, with %s of which %s are trained. Train on them with --stage "
                          "%s --data-path %s",
                          Plural(result.documents(), preparer->pairs() ? "pair" : "conversation"),
                          Plural(result.tokens(), "token"), FormatCount(result.trained_tokens()),
                          preparer->pairs() ? "dpo" : "sft", Quoted(prefix)));
  return absl::OkStatus();
}

absl::StatusOr<ExitStatus> RunPreprocess(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::PreprocessSettings>();
  if (settings.input().empty() || settings.output_prefix().empty()) {
    return absl::InvalidArgumentError(
        "`ballast preprocess` needs a corpus and a name for its tokens. Give --input FILE and "
        "--output-prefix PREFIX.");
  }
  ABSL_ASSIGN_OR_RETURN(const v1::TokenizerPatch patch, NamedTokenizer(invocation));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(data::PreprocessOptions options,
                        PreprocessOptionsFrom(settings, *tokenizer));
  ABSL_ASSIGN_OR_RETURN(const int64_t total_bytes, TotalBytes(options.inputs));
  if (const auto chat = RecordConfigOf(invocation); chat || StartsWithConversation(settings)) {
    ABSL_ASSIGN_OR_RETURN(const auto encoder, data::RecordEncoder::Open(
                                                  chat.value_or(ChatConfig()),
                                                  invocation.Get<v1::RecordSettings>().seq_length(),
                                                  patch, *tokenizer));
    ABSL_RETURN_IF_ERROR(PrepareConversations(invocation, options, total_bytes, encoder));
    return kDone;
  }
  const int32_t ids = std::max(tokenizer->vocabulary_size(), options.appended_id.value_or(0) + 1);
  ABSL_ASSIGN_OR_RETURN(const bool int32_ids, StoresInt32(settings, ids));

  BlockStopSignals();
  const auto prefix_of = [&](size_t key) {
    return absl::StrCat(settings.output_prefix(), "_", options.json_keys[key], "_document");
  };
  std::vector<std::unique_ptr<data::IndexedWriter>> writers(options.json_keys.size());
  for (size_t key = 0; key < writers.size(); ++key) {
    ABSL_ASSIGN_OR_RETURN(writers[key], data::IndexedWriter::Create(prefix_of(key), int32_ids));
  }
  const StopSignalWatcher watcher([&writers](int) {
    for (const auto& writer : writers) writer->Discard();
    ExitInterrupted();
  });
  {
    PreprocessBar bar(total_bytes);
    options.on_progress = [&](int64_t bytes) { bar.Update(bytes, writers.front()->tokens()); };
    ABSL_RETURN_IF_ERROR(data::Preprocess(options, *tokenizer, writers));
  }
  if (std::ranges::any_of(writers, [](const auto& writer) { return writer->tokens() == 0; })) {
    return absl::InvalidArgumentError("The input holds no text. Check --input and --json-keys.");
  }
  for (size_t key = 0; key < writers.size(); ++key) {
    ABSL_RETURN_IF_ERROR(writers[key]->Commit());
    PrintPreprocessResult(prefix_of(key), *writers[key], invocation.json());
  }
  return kDone;
}

}  // namespace

Command PreprocessCommand() {
  return {.name = "preprocess",
          .summary = "Tokenizes a corpus or conversations into .bin/.idx pairs.",
          .example = "--input web.jsonl --output-prefix web --append-eod",
          .options = {v1::PreprocessSettings::descriptor(), v1::TokenizerSettings::descriptor(),
                      v1::SpecialTokenSettings::descriptor(), v1::ChatSettings::descriptor(),
                      v1::RecordSettings::descriptor()},
          .run = RunPreprocess};
}

}  // namespace ballast::cli
