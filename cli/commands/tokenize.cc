#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ballast/v1/trainer.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/chat_input.h"
#include "common/text.h"
#include "data/conversations/record_encoder.h"
#include "data/corpus.h"
#include "formats/files/text_stream.h"

namespace ballast::cli {
namespace {

void SetChatTokens(const layout::Samples& samples, layout::Range tokens, v1::ChatTokens& message) {
  message.mutable_ids()->Assign(samples.ids.begin() + tokens.begin,
                                samples.ids.begin() + tokens.end);
  for (int64_t i = tokens.begin; i < tokens.end; ++i)
    message.add_trained(samples.trained[i] ? 1 : 0);
}

// Trained text is green and the rest dim. Without colours, trained text is in ⟦brackets⟧.
void PrintSample(const std::string& title, const v1::ChatTokens& sample,
                 const formats::Tokenizer& tokenizer) {
  const auto trained = std::ranges::count(sample.trained(), 1);
  PrintLine(absl::StrFormat("# %s: %s, %s trained", title, Plural(sample.ids_size(), "token"),
                            FormatCount(trained)));
  const std::span<const int32_t> ids = sample.ids();
  const bool colours = OutputHasColours();
  std::string text;
  for (int begin = 0, end = 0; begin < sample.ids_size(); begin = end) {
    const bool is_trained = sample.trained(begin) == 1;
    while (end < sample.ids_size() && sample.trained(end) == sample.trained(begin)) ++end;
    // A decoder may drop a space at the start, so each run is decoded after its last token.
    const int from = std::max(0, begin - 1);
    std::string run = tokenizer.Decode(ids.subspan(from, end - from));
    run.erase(0, tokenizer.Decode(ids.subspan(from, begin - from)).size());
    run = PrintableLines(run);
    if (colours) {
      // A trained line end would otherwise not show.
      absl::StrAppend(&text, is_trained ? "\x1b[1;32m" : "\x1b[2m",
                      is_trained ? absl::StrReplaceAll(run, {{"\n", "↵\n"}}) : run, "\x1b[0m");
    } else {
      absl::StrAppend(&text, is_trained ? "⟦" : "", run, is_trained ? "⟧" : "");
    }
  }
  PrintLine(text);
}

absl::Status TokenizeRecords(const Invocation& invocation, const std::string& path,
                             const data::RecordEncoder& encoder,
                             const formats::Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(data::RecordFile file, data::RecordFile::Open(path));
  data::Tally tally;
  while (!OutputIsBroken()) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<data::RecordText> text, file.Next());
    if (!text) break;
    ABSL_ASSIGN_OR_RETURN(const data::EncodedRecord record, encoder.Encode(path, *text, tally));
    const layout::Samples& samples = record.samples;
    const int64_t first = record.is_pair ? samples.lengths.front() : samples.tokens();
    v1::ChatTokens message;
    SetChatTokens(samples, {0, first}, message);
    if (record.is_pair)
      SetChatTokens(samples, {first, samples.tokens()}, *message.mutable_rejected());
    const std::string title =
        absl::StrCat("Line ", text->line, record.is_skipped ? ", skipped" : "");
    if (invocation.json()) {
      PrintJson(message);
    } else {
      PrintSample(record.is_pair ? title + ", chosen" : title, message, tokenizer);
      if (record.is_pair) PrintSample(title + ", rejected", message.rejected(), tokenizer);
    }
  }
  for (const std::string& warning : tally.Warnings()) PrintErrorLine("warning: " + warning);
  return absl::OkStatus();
}

absl::StatusOr<ExitStatus> RunTokenize(const Invocation& invocation) {
  v1::TokenizerPatch patch;
  if (const auto& settings = invocation.Get<v1::TokenizerSettings>(); settings.has_tokenizer()) {
    ABSL_ASSIGN_OR_RETURN(patch, formats::FindTokenizer(settings.tokenizer()));
  }
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(patch));
  const std::string& operand = invocation.operands.front();
  const std::string path = operand == "-" ? "/dev/stdin" : operand;
  if (const std::optional<ChatConfig> chat = RecordConfigOf(invocation)) {
    ABSL_ASSIGN_OR_RETURN(
        const auto encoder,
        data::RecordEncoder::Open(*chat, invocation.Get<v1::RecordSettings>().seq_length(), patch,
                                  *tokenizer));
    ABSL_RETURN_IF_ERROR(TokenizeRecords(invocation, path, encoder, *tokenizer));
    return OutputIsBroken() ? kFailed : kDone;
  }
  // Line ends are not normalized, so the output also shows the ids of carriage returns.
  ABSL_ASSIGN_OR_RETURN(auto stream,
                        formats::TextStream::Open(path, formats::TextStream::LineEnds::kAsSaved));
  std::string text;
  while (!stream.at_end()) ABSL_RETURN_IF_ERROR(stream.Read(data::kCorpusBlockBytes, text));
  std::vector<int32_t> ids;
  ABSL_RETURN_IF_ERROR(data::EncodeText(text, *tokenizer, {path}, ids));
  if (invocation.json()) {
    v1::TokenIds message;
    message.mutable_ids()->Assign(ids.begin(), ids.end());
    PrintJson(message);
  } else {
    PrintLine(absl::StrJoin(ids, " "));
  }
  return OutputIsBroken() ? kFailed : kDone;
}

}  // namespace

Command TokenizeCommand() {
  return {
      .name = "tokenize",
      .summary = "Prints a text's token ids, or with --chat what a job trains on in conversations.",
      .example = "notes.txt --tokenizer SmolLM2-135M",
      .operand = Operand::kPath,
      .path = {"FILE", "a file of text or conversations, or - for standard input"},
      .options = {v1::TokenizerSettings::descriptor(), v1::ChatSettings::descriptor(),
                  v1::RecordSettings::descriptor()},
      .run = RunTokenize};
}

}  // namespace ballast::cli
