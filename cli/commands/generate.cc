#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/chat_input.h"
#include "cli/local/model_query.h"
#include "common/text.h"
#include "formats/chat/encoder.h"
#include "formats/hugging_face/model_folder.h"
#include "plan/read.h"

namespace ballast::cli {
namespace {

// Prints the text of some ids as they grow. A character waits until all its bytes are there.
class TextStreamer {
 public:
  TextStreamer(const formats::Tokenizer& tokenizer, bool prints)
      : tokenizer_(tokenizer), prints_(prints) {}

  void Add(std::span<const int32_t> more) {
    ids_.insert(ids_.end(), more.begin(), more.end());
    if (!prints_) return;
    const std::string text = Text();
    const std::string_view rest = std::string_view(text).substr(std::min(printed_, text.size()));
    // SentencePiece shows a part of a character as U+FFFD. No part is longer than three tokens.
    if ((!IsUtf8(rest) || rest.ends_with("\uFFFD")) && ++waited_ <= 3) return;
    PrintText(PrintableLines(rest));
    printed_ = text.size();
    waited_ = 0;
  }

  std::string Text() const { return tokenizer_.Decode(ids_); }
  void Finish() const { PrintLine(PrintableLines(Text().erase(0, printed_))); }

 private:
  const formats::Tokenizer& tokenizer_;
  bool prints_;
  std::vector<int32_t> ids_;
  size_t printed_ = 0;
  int waited_ = 0;
};

// Returns the prompt's own ids, which are printed too.
absl::StatusOr<std::vector<int32_t>> AskToContinue(const std::string& prompt,
                                                   const formats::Tokenizer& tokenizer,
                                                   v1::Query& query) {
  std::vector<int32_t> ids;
  ABSL_RETURN_IF_ERROR(tokenizer.Encode(prompt, ids));
  // A prompt is the start of a document, so it gets no token that would end one.
  const std::vector<int32_t>& start = tokenizer.special_tokens().before;
  query.mutable_tokens()->Assign(start.begin(), start.end());
  query.mutable_tokens()->Add(ids.begin(), ids.end());
  if (!query.tokens().empty()) return ids;
  if (tokenizer.end_of_document() < 0)
    return absl::InvalidArgumentError("The model has no token to start from. Give --prompt TEXT.");
  query.add_tokens(tokenizer.end_of_document());
  return ids;
}

absl::Status AskToAnswer(const v1::GenerateSettings& settings, ChatConfig config,
                         const Model& model, const formats::Tokenizer& tokenizer,
                         v1::Query& query) {
  if (!settings.has_prompt())
    return absl::InvalidArgumentError("--chat needs a question. Give --prompt TEXT.");
  config.loaded_template = model.chat_template;
  if (!config.enable_thinking)
    config.enable_thinking = ParseSwitch(model.saved_args.enable_thinking());
  ABSL_ASSIGN_OR_RETURN(const auto encoder,
                        chat::Encoder::Open(config, plan::TokenizerOf(model.plan), tokenizer));
  chat::Conversation conversation;
  if (settings.has_system()) conversation.Add(chat::MakeMessage("system", settings.system()));
  conversation.Add(chat::MakeMessage("user", settings.prompt()));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, encoder.EncodePrompt(conversation));
  if (ids.empty())
    return absl::InvalidArgumentError(
        "The chat template writes nothing. Give --chat-template another.");
  query.mutable_tokens()->Assign(ids.begin(), ids.end());
  if (const std::optional<int32_t> end = encoder.EndOfAnswer()) query.add_stop_tokens(*end);
  return absl::OkStatus();
}

absl::StatusOr<ExitStatus> RunGenerate(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::GenerateSettings>();
  ABSL_ASSIGN_OR_RETURN(Model model, OpenModel(invocation.operands.front(),
                                               invocation.Get<v1::AdapterSettings>().lora_load()));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, TokenizerOfModel(model, invocation));
  // The trainer samples only ids that the tokenizer can decode.
  model.plan.mutable_args()->set_vocab_size(tokenizer->vocabulary_size());
  v1::Query query;
  std::vector<int32_t> shown;
  if (const std::optional<ChatConfig> chat = ChatConfigOf(invocation)) {
    ABSL_RETURN_IF_ERROR(AskToAnswer(settings, *chat, model, *tokenizer, query));
  } else if (settings.has_system()) {
    return absl::InvalidArgumentError("--system is a message of a conversation. Add --chat.");
  } else {
    ABSL_ASSIGN_OR_RETURN(shown, AskToContinue(settings.prompt(), *tokenizer, query));
  }
  query.add_stop_tokens(tokenizer->end_of_document());
  if (!model.origin.empty()) {
    for (const int64_t stop : hugging_face::StopTokens(model.origin))
      query.add_stop_tokens(static_cast<int32_t>(stop));
  }
  query.set_new_tokens(settings.max_new_tokens());
  query.set_temperature(settings.temperature());
  query.set_top_k(settings.top_k());
  query.set_seed(settings.seed());
  TextStreamer streamer(*tokenizer, !invocation.json());
  v1::TokenIds sample;
  // The prompt is printed once the model has loaded, so that an error comes alone.
  ABSL_RETURN_IF_ERROR(QueryModel(model, query, [&](const v1::TrainerReport& report) {
    if (!report.has_drawn()) return;
    streamer.Add(std::exchange(shown, {}));
    streamer.Add(report.drawn().ids());
    sample.MergeFrom(report.drawn());
  }));
  streamer.Add(shown);
  const std::string text = streamer.Text();
  sample.set_text(IsUtf8(text) ? text : PrintableLines(text));
  invocation.json() ? PrintJson(sample) : streamer.Finish();
  return kDone;
}

}  // namespace

Command GenerateCommand() {
  return {.name = "generate",
          .summary = "Prints what a model writes after a prompt, or with --chat its answer.",
          .example = "ckpt --chat --prompt Hello",
          .operand = Operand::kPath,
          .path = {"MODEL", "a checkpoint, a Hugging Face folder or a PEFT folder"},
          .options = {v1::GenerateSettings::descriptor(), v1::ChatSettings::descriptor(),
                      v1::AdapterSettings::descriptor(), v1::SpecialTokenSettings::descriptor()},
          .run = RunGenerate};
}

}  // namespace ballast::cli
