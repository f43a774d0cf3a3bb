#include "formats/chat/answers.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "formats/chat/token_offsets.h"
#include "formats/jinja/strings.h"

namespace ballast::chat {

namespace {

layout::Range TokensOf(const TokenOffsets& offsets, size_t begin, size_t end) {
  return {static_cast<int64_t>(offsets.TokenAt(begin)),
          static_cast<int64_t>(offsets.TokenAfter(end))};
}

// Where a message's own words start in its turn, or npos. A template may have trimmed them.
size_t ContentStart(std::string_view turn, const jinja::Value& message) {
  const jinja::Value content = message["content"];
  if (!content.is_string() || jinja::Strip(content.text()).empty()) return std::string_view::npos;
  const std::string_view words = jinja::Strip(content.text());
  const size_t first = jinja::FindText(turn, words);
  // A short answer may also occur in the header, as "a" does in "assistant".
  return first == std::string_view::npos || words.size() > 16 ? first : turn.rfind(words);
}

// The size of the turn's header. A generation prompt may go on past it, as with a "<think>" that
// only a new answer gets, so a match that stops short counts only up to a line's or a tag's end.
size_t HeaderBytes(std::string_view turn, std::string_view prompt, size_t content_start) {
  size_t shared = std::ranges::mismatch(turn, prompt).in1 - turn.begin();
  if (shared < prompt.size()) shared = turn.substr(0, shared).find_last_of("\n>") + 1;
  if (shared > 0 || content_start == std::string_view::npos) return shared;
  return content_start;
}

// Texts that any template writes for an answer. It may leave out the thoughts at its start.
std::vector<std::string> MarksOf(const jinja::Value& answer) {
  constexpr size_t kTailBytes = 8;
  std::vector<std::string> marks;
  if (const jinja::Value calls = answer["tool_calls"]) {
    for (const jinja::Value& call : calls.items()) {
      if (const jinja::Value name = call["function"]["name"]; name.is_string())
        marks.push_back(name.text());
    }
  } else if (const jinja::Value content = answer["content"]; content.is_string()) {
    const std::string_view words = jinja::Strip(content.text());
    const size_t start =
        std::max(words.size() - std::min(words.size(), kTailBytes), words.find_last_of(">\n") + 1);
    if (start < words.size()) marks.emplace_back(words.substr(start));
  }
  return marks;
}

}  // namespace

bool HasEveryAnswer(const RenderedChat& chat) {
  // Where a turn is traced, the search starts there, since the list of tools has their names too.
  std::vector<size_t> starts(chat.conversation.messages.size());
  for (const jinja::Span& span : chat.rendering.iterations) starts[span.item] = span.begin;
  size_t from = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    if (!chat.conversation.trained[i]) continue;
    from = std::max(from, starts[i]);
    for (const std::string& mark : MarksOf(chat.conversation.messages[i])) {
      from = jinja::FindText(chat.rendering.text, mark, from);
      if (from == std::string_view::npos) return false;
    }
  }
  return true;
}

std::optional<std::vector<layout::Range>> MarkedAnswers(const RenderedChat& chat) {
  const Conversation& conversation = chat.conversation;
  const auto is_left_out = [&conversation](size_t message) {
    return !conversation.trained[message] &&
           conversation.messages[message]["role"] == jinja::Value::String("assistant");
  };
  const bool leaves_some_out =
      std::ranges::any_of(std::views::iota(size_t{0}, conversation.messages.size()), is_left_out);
  const TokenOffsets offsets(chat.tokenizer, chat.rendering.text, chat.ids);
  std::vector<layout::Range> answers;
  for (const jinja::Span& block : chat.rendering.generations) {
    if (block.item < 0 && leaves_some_out) return std::nullopt;
    if (block.begin < block.end && (block.item < 0 || !is_left_out(block.item)))
      answers.push_back(TokensOf(offsets, block.begin, block.end));
  }
  return answers;
}

std::optional<std::vector<layout::Range>> TracedAnswers(const RenderedChat& chat,
                                                        std::string_view generation_prompt) {
  std::vector<bool> untraced = chat.conversation.trained;
  for (const jinja::Span& span : chat.rendering.iterations) untraced[span.item] = false;
  for (size_t i = 0; i < untraced.size(); ++i) {
    if (untraced[i] && !MarksOf(chat.conversation.messages[i]).empty()) return std::nullopt;
  }
  const std::string_view text = chat.rendering.text;
  const TokenOffsets offsets(chat.tokenizer, text, chat.ids);
  const auto is_control = [&chat](int64_t token) {
    return token < std::ssize(chat.ids) &&
           chat.tokenizer.control_tokens().contains(chat.ids[token]);
  };
  std::vector<layout::Range> answers;
  for (const jinja::Span& span : chat.rendering.iterations) {
    if (!chat.conversation.trained[span.item]) continue;
    const std::string_view turn = span.In(text);
    const size_t header = HeaderBytes(turn, generation_prompt,
                                      ContentStart(turn, chat.conversation.messages[span.item]));
    const size_t end = std::max(header, jinja::Strip(turn, jinja::Ends::kRight).size());
    layout::Range tokens = TokensOf(offsets, span.begin + header, span.begin + end);
    // In some families, such as GLM, the next turn's header is what ends an answer.
    const bool has_end = !tokens.empty() && is_control(tokens.end - 1);
    if (const auto next = static_cast<int64_t>(offsets.TokenAt(span.end));
        !has_end && is_control(next))
      tokens.end = next + 1;
    if (!tokens.empty()) answers.push_back(tokens);
  }
  return answers;
}

}  // namespace ballast::chat
