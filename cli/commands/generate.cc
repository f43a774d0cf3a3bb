#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/model_query.h"
#include "common/text.h"
#include "formats/hugging_face/model_folder.h"

namespace ballast::cli {
namespace {

// A model may write anything, so each line is made safe for a terminal.
std::string PrintableLines(std::string_view text) {
  std::string out;
  for (const std::string_view line : absl::StrSplit(text, '\n')) out += Printable(line) + "\n";
  out.pop_back();
  return out;
}

absl::StatusOr<ExitStatus> RunGenerate(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::GenerateSettings>();
  ABSL_ASSIGN_OR_RETURN(Model model, OpenModel(invocation.operands.front()));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, TokenizerOfModel(model, invocation));
  // The trainer samples only ids that the tokenizer can decode.
  model.plan.mutable_args()->set_vocab_size(tokenizer->vocabulary_size());
  const int32_t eod_id = tokenizer->end_of_document();

  std::vector<int32_t> ids;
  ABSL_RETURN_IF_ERROR(tokenizer->Encode(settings.prompt(), ids));
  v1::Query query;
  // A prompt is the start of a document, so it gets no token that would end one.
  const std::vector<int32_t>& start = tokenizer->special_tokens().before;
  query.mutable_tokens()->Assign(start.begin(), start.end());
  query.mutable_tokens()->Add(ids.begin(), ids.end());
  if (query.tokens().empty()) {
    if (eod_id < 0)
      return absl::InvalidArgumentError(
          "The model has no token to start from. Give --prompt TEXT.");
    query.add_tokens(eod_id);
  }
  query.add_stop_tokens(eod_id);
  if (!model.origin.empty()) {
    for (const int64_t stop : hugging_face::StopTokens(model.origin))
      query.add_stop_tokens(static_cast<int32_t>(stop));
  }
  query.set_new_tokens(settings.max_new_tokens());
  query.set_temperature(settings.temperature());
  query.set_top_k(settings.top_k());
  query.set_seed(settings.seed());
  v1::TokenIds sample;
  ABSL_RETURN_IF_ERROR(QueryModel(model, query, [&sample](const v1::TrainerReport& report) {
    sample.MergeFrom(report.drawn());
  }));

  ids.insert(ids.end(), sample.ids().begin(), sample.ids().end());
  const std::string text = tokenizer->Decode(ids);
  sample.set_text(IsUtf8(text) ? text : PrintableLines(text));
  invocation.json() ? PrintJson(sample) : PrintLine(PrintableLines(text));
  return kDone;
}

}  // namespace

Command GenerateCommand() {
  return {.name = "generate",
          .summary = "Prints a prompt with a sample of what a model writes after it.",
          .example = "ckpt --prompt Once",
          .operand = Operand::kPath,
          .path = {"MODEL", "a checkpoint, or a Hugging Face folder"},
          .options = {v1::GenerateSettings::descriptor(), v1::SpecialTokenSettings::descriptor()},
          .run = RunGenerate};
}

}  // namespace ballast::cli
