#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/chat/conversation.h"
#include "formats/jinja/template.h"
#include "formats/tokenizer/tokenizer.h"
#include "layout/range.h"

namespace ballast::chat {

// Which tokens of a rendered conversation are its answers.
struct RenderedChat {
  const Conversation& conversation;
  const jinja::Rendering& rendering;
  std::span<const int32_t> ids;
  const formats::Tokenizer& tokenizer;
};

// The tokens that the template's `generation` blocks touch. It returns nothing if only some answers
// are to be trained, and it cannot tell which block is whose.
std::optional<std::vector<layout::Range>> MarkedAnswers(const RenderedChat& chat);

// For a template without such blocks. An answer is what the template's loop over the messages
// wrote for it, less its header and any white space at its end. The header is what it shares with
// `generation_prompt`. This holds even where earlier turns change as a conversation grows, as
// Qwen3's do. It returns nothing if an answer is written outside such a loop.
std::optional<std::vector<layout::Range>> TracedAnswers(const RenderedChat& chat,
                                                        std::string_view generation_prompt);

// Whether the text has the end of each answer, and the name of each function that one calls.
bool HasEveryAnswer(const RenderedChat& chat);

}  // namespace ballast::chat
