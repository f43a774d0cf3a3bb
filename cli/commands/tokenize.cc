#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "ballast/v1/trainer.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "data/corpus.h"
#include "formats/files/text_stream.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunTokenize(const Invocation& invocation) {
  v1::TokenizerPatch patch;
  if (const auto& settings = invocation.Get<v1::TokenizerSettings>(); settings.has_tokenizer()) {
    ABSL_ASSIGN_OR_RETURN(patch, formats::FindTokenizer(settings.tokenizer()));
  }
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(patch));
  const std::string& operand = invocation.operands.front();
  const std::string path = operand == "-" ? "/dev/stdin" : operand;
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
  return {.name = "tokenize",
          .summary = "Prints a text's token ids.",
          .example = "notes.txt --tokenizer SmolLM2-135M",
          .operand = Operand::kPath,
          .path = {"FILE", "a text file, or - for standard input"},
          .options = {v1::TokenizerSettings::descriptor()},
          .run = RunTokenize};
}

}  // namespace ballast::cli
