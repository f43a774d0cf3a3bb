#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/chat/conversation.h"
#include "formats/chat/template_files.h"
#include "formats/jinja/template.h"
#include "formats/tokenizer/added_tokens.h"
#include "formats/tokenizer/tokenizer.h"

namespace ballast::chat {

struct Encoded {
  std::vector<int32_t> ids;
  std::vector<bool> trained;  // It has an entry for each id.
  // What a user should hear of.
  std::string control_token;   // The first one that a message itself holds.
  bool never_stops = false;    // An answer's trained tokens end with no control token.
  bool is_incomplete = false;  // The template has left out the tools, a call or an answer.
};

// Today's local date, as YYYY-MM-DD.
std::string Today();

// Turns conversations into the ids of transformers' `apply_chat_template`. The trained tokens are
// those that the template's `generation` blocks mark. If it has none they are each assistant
// turn's, after its header and up to the token that ends it. It is thread-safe.
class Encoder {
 public:
  // The tokenizer must outlive it.
  static absl::StatusOr<Encoder> Open(const ChatConfig& config, const v1::TokenizerPatch& patch,
                                      const formats::Tokenizer& tokenizer);

  absl::StatusOr<Encoded> Encode(const Conversation& conversation) const;
  // The ids of the conversation, and then of the header of an answer.
  absl::StatusOr<std::vector<int32_t>> EncodePrompt(const Conversation& conversation) const;
  // The control token that ends a last answer, if there is one.
  std::optional<int32_t> EndOfAnswer() const;

 private:
  struct Parsed {
    jinja::Template jinja;
    std::string name;
    bool marks_answers = false;
    bool knows_tools = false;
  };

  explicit Encoder(const formats::Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}
  static absl::StatusOr<Parsed> Parse(const TemplateSource& source);
  const Parsed& TemplateFor(const Conversation& conversation) const;
  absl::StatusOr<jinja::Rendering> Render(const Conversation& conversation,
                                          bool add_generation_prompt) const;
  std::string GenerationPrompt(const Conversation& like) const;
  void LeaveOutToolResults(const Conversation& conversation, jinja::Rendering& rendering) const;
  std::string ControlTokenIn(const jinja::Value& content) const;

  const formats::Tokenizer* tokenizer_;
  Parsed usual_;
  std::optional<Parsed> for_tools_;
  jinja::RenderOptions options_;
  formats::AddedTokens controls_;
};

}  // namespace ballast::chat
