#include "formats/chat/encoder.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/text.h"
#include "formats/chat/answers.h"

namespace ballast::chat {

namespace {

using jinja::Value;

// A conversation of one question, with another's tools and variables.
Conversation Probe(Conversation like) {
  like.messages = {MakeMessage("user", "Hello")};
  like.trained = {false};
  return like;
}

}  // namespace

std::string Today() { return absl::FormatTime("%Y-%m-%d", absl::Now(), absl::LocalTimeZone()); }

absl::StatusOr<Encoder::Parsed> Encoder::Parse(const TemplateSource& source) {
  const absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source.text);
  if (!parsed.ok()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("Cannot read %s, %s. Correct it, or give --chat-template another.",
                        source.name, parsed.status().message()));
  }
  return Parsed{*parsed, source.name, parsed->marks_generations(),
                absl::StrContains(source.text, "tools")};
}

absl::StatusOr<Encoder> Encoder::Open(const ChatConfig& config, const v1::TokenizerPatch& patch,
                                      const formats::Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(TokenizerChat own, ReadTokenizerChat(patch));
  ABSL_ASSIGN_OR_RETURN(const std::optional<TemplateSource> chosen, ChosenTemplate(config));
  if (!chosen && !own.usual) {
    return absl::InvalidArgumentError(
        "The tokenizer has no chat template, as is usual for a base model. Give --chat-template "
        "FILE, or a --prompt-type such as chatml.");
  }
  Encoder encoder(tokenizer);
  ABSL_ASSIGN_OR_RETURN(encoder.usual_, Parse(chosen ? *chosen : *own.usual));
  if (!chosen && own.for_tools) {
    ABSL_ASSIGN_OR_RETURN(encoder.for_tools_, Parse(*own.for_tools));
  }
  if (!absl::ParseCivilTime(config.date.empty() ? Today() : config.date, &encoder.options_.today)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--chat-template-date %s is no date. Write it as YYYY-MM-DD.", Quoted(config.date)));
  }
  const auto& controls = tokenizer.control_tokens();
  if (const auto end = controls.find(tokenizer.end_of_document()); end != controls.end())
    own.roles.emplace("eos_token", end->second);
  Value::Variables& variables = encoder.options_.variables;
  for (const auto& [role, spelling] : own.roles) variables[role] = Value::String(spelling);
  // A prompt type writes such a token only where the tokenizer has it.
  for (const char* role : {"bos_token", "eos_token"}) {
    if (!config.prompt_type.empty()) variables.emplace(role, Value::String(""));
  }
  variables["documents"] = Value::None();
  if (config.enable_thinking) variables["enable_thinking"] = Value::Bool(*config.enable_thinking);
  for (const auto& [id, spelling] : controls)
    encoder.controls_.Add({.content = spelling, .id = id});
  return encoder;
}

const Encoder::Parsed& Encoder::TemplateFor(const Conversation& conversation) const {
  return for_tools_ && !conversation.tools.is_absent() ? *for_tools_ : usual_;
}

absl::StatusOr<jinja::Rendering> Encoder::Render(const Conversation& conversation,
                                                 bool add_generation_prompt) const try {
  jinja::RenderOptions options = options_;
  for (size_t i = 0; i < conversation.variables.keys().size(); ++i)
    options.variables[conversation.variables.keys()[i].text()] = conversation.variables.items()[i];
  options.variables["messages"] = Value::List(conversation.messages);
  options.variables["tools"] = conversation.tools;
  options.variables["add_generation_prompt"] = Value::Bool(add_generation_prompt);
  options.watched = conversation.messages;
  const Parsed& parsed = TemplateFor(conversation);
  absl::StatusOr<jinja::Rendering> rendering = parsed.jinja.Render(options);
  if (rendering.ok()) return rendering;
  return absl::InvalidArgumentError(absl::StrFormat(
      "This conversation fails in %s, %s. Change it, or give --chat-template another.", parsed.name,
      rendering.status().message()));
} catch (const jinja::Error& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("In this conversation ", error.what(), ". Shorten it."));
}

std::string Encoder::ControlTokenIn(const Value& content) const {
  std::vector<int32_t> found;
  if (content.is_string()) {
    controls_
        .Divide({content.text(), true}, found, [](formats::TextSpan) { return absl::OkStatus(); })
        .IgnoreError();
  }
  if (!found.empty()) return tokenizer_->control_tokens().at(found.front());
  for (const Value& part : content.items()) {
    if (std::string token = ControlTokenIn(part); !token.empty()) return token;
  }
  return "";
}

// Usually it is what a template writes after its loop over the messages. Where the loop writes it,
// it is what `add_generation_prompt` adds.
std::string Encoder::GenerationPrompt(const Conversation& like) const {
  const absl::StatusOr<jinja::Rendering> asked = Render(Probe(like), true);
  if (!asked.ok()) return "";
  const std::string& text = asked->text;
  if (!asked->iterations.empty() && asked->iterations.back().end < text.size())
    return text.substr(asked->iterations.back().end);
  const absl::StatusOr<jinja::Rendering> plain = Render(Probe(like), false);
  return plain.ok() ? std::string(std::ranges::mismatch(text, plain->text).in1, text.end()) : "";
}

// Some templates, such as Gemma 4's, write a tool's result within the turn that calls it. The
// assistant's own part is what that turn also has when the conversation ends with it.
void Encoder::LeaveOutToolResults(const Conversation& conversation,
                                  jinja::Rendering& rendering) const {
  std::vector<bool> has_turn(conversation.messages.size());
  for (const jinja::Span& span : rendering.iterations) has_turn[span.item] = true;
  for (jinja::Span& span : rendering.iterations) {
    const size_t next = span.item + 1;
    if (!conversation.trained[span.item] || next == has_turn.size() || has_turn[next] ||
        conversation.messages[next]["role"] != Value::String("tool"))
      continue;
    Conversation start = Probe(conversation);
    start.Add(conversation.messages[span.item]);
    const absl::StatusOr<jinja::Rendering> alone = Render(start, false);
    if (!alone.ok() || alone->iterations.empty()) continue;
    const std::string_view turn = span.In(rendering.text);
    const std::string_view own = alone->iterations.back().In(alone->text);
    span.end = span.begin + (std::ranges::mismatch(turn, own).in1 - turn.begin());
  }
}

absl::StatusOr<Encoded> Encoder::Encode(const Conversation& conversation) const {
  const Parsed& parsed = TemplateFor(conversation);
  ABSL_ASSIGN_OR_RETURN(jinja::Rendering rendering, Render(conversation, false));
  if (!parsed.marks_answers) LeaveOutToolResults(conversation, rendering);
  Encoded encoded;
  ABSL_RETURN_IF_ERROR(tokenizer_->EncodeChat(rendering.text, encoded.ids));
  const RenderedChat chat{conversation, rendering, encoded.ids, *tokenizer_};
  const std::optional<std::vector<layout::Range>> answers =
      parsed.marks_answers ? MarkedAnswers(chat)
                           : TracedAnswers(chat, GenerationPrompt(conversation));
  if (!answers) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "It is unclear where %s writes each answer. Give --chat-template a copy of it that writes "
        "them within {%% generation %%} blocks, in its loop over the messages.",
        parsed.name));
  }
  encoded.trained.resize(encoded.ids.size());
  const auto is_control = [this](int32_t id) { return tokenizer_->control_tokens().contains(id); };
  for (const layout::Range answer : *answers)
    std::fill_n(encoded.trained.begin() + answer.begin, std::max<int64_t>(0, answer.size()), true);
  if (!answers->empty() && !tokenizer_->control_tokens().empty()) {
    // A template may mark a line's end after the token that ends the answer.
    const layout::Range last = answers->back();
    const layout::Range tail = layout::Intersect(last, {last.end - 3, last.end});
    encoded.never_stops =
        std::ranges::none_of(std::span(encoded.ids).subspan(tail.begin, tail.size()), is_control);
  }
  for (const Value& message : conversation.messages) {
    if (encoded.control_token.empty()) encoded.control_token = ControlTokenIn(message);
  }
  encoded.is_incomplete = (conversation.tools && !parsed.knows_tools) || !HasEveryAnswer(chat);
  return encoded;
}

absl::StatusOr<std::vector<int32_t>> Encoder::EncodePrompt(const Conversation& conversation) const {
  ABSL_ASSIGN_OR_RETURN(const jinja::Rendering rendering, Render(conversation, true));
  std::vector<int32_t> ids;
  ABSL_RETURN_IF_ERROR(tokenizer_->EncodeChat(rendering.text, ids));
  return ids;
}

std::optional<int32_t> Encoder::EndOfAnswer() const {
  Conversation probe = Probe({});
  probe.Add(MakeMessage("assistant", "Hello"), /*is_trained=*/true);
  const absl::StatusOr<Encoded> encoded = Encode(probe);
  if (!encoded.ok() || encoded->never_stops) return std::nullopt;
  for (int64_t i = std::ssize(encoded->ids) - 1; i >= 0; --i) {
    if (encoded->trained[i] && tokenizer_->control_tokens().contains(encoded->ids[i]))
      return encoded->ids[i];
  }
  return std::nullopt;
}

}  // namespace ballast::chat
