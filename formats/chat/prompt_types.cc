#include "formats/chat/prompt_types.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace ballast::chat {

namespace {

// Each member is a Jinja expression, in which `text` is a message's content.
struct PromptType {
  std::string_view names;
  std::string_view user;
  std::string_view header = "''";  // It comes before each answer.
  std::string_view answer = "text + eos_token";
  std::string_view system = "text";
  std::string_view tool = "none";
  std::string_view prefix = "''";
  std::string_view separator = "''";  // It comes before each user's turn but the first.
  std::string_view default_system = "''";
  bool thinks = false;
};

constexpr std::string_view kChatMlUser = R"('<|im_start|>user\n' + text + '<|im_end|>\n')";
constexpr std::string_view kChatMlHeader = R"('<|im_start|>assistant\n')";
constexpr std::string_view kChatMlSystem = R"('<|im_start|>system\n' + text + '<|im_end|>\n')";
constexpr std::string_view kChatMlTool = R"('<|im_start|>tool\n' + text + '<|im_end|>\n')";

// Upstream tokenizes an answer by itself, so SentencePiece puts a space before it.
constexpr std::string_view kSpacedAnswer = "' ' + text + eos_token";

constexpr PromptType kPromptTypes[] = {
    {.names = "chatml",
     .user = kChatMlUser,
     .header = kChatMlHeader,
     .answer = "text + '<|im_end|>'",
     .system = kChatMlSystem,
     .tool = kChatMlTool,
     .separator = R"('\n')"},
    {.names = "qwen",
     .user = kChatMlUser,
     .header = kChatMlHeader,
     .answer = "text + '<|im_end|>'",
     .system = kChatMlSystem,
     .tool = kChatMlTool,
     .separator = R"('\n')",
     .default_system = "'You are a helpful assistant.'"},
    {.names = "qwen3",
     .user = kChatMlUser,
     .header = kChatMlHeader,
     .answer = R"(text + '<|im_end|>\n')",
     .system = kChatMlSystem,
     .tool = R"('<|im_start|>user\n<tool_response>\n' + text + '\n</tool_response><|im_end|>\n')",
     .thinks = true},
    {.names = "llama2",
     .user =
         R"(bos_token + '[INST] ' + ('<<SYS>>\n' + system + '\n<</SYS>>\n\n' if system and loop.first else '') + text + ' [/INST]')",
     .answer = kSpacedAnswer,
     .system = "''"},
    {.names = "llama3",
     .user = R"('<|start_header_id|>user<|end_header_id|>\n\n' + text + '<|eot_id|>')",
     .header = R"('<|start_header_id|>assistant<|end_header_id|>\n\n')",
     .answer = "text + '<|eot_id|>'",
     .system = R"('<|start_header_id|>system<|end_header_id|>\n\n' + text + '<|eot_id|>')",
     .tool = R"('<|start_header_id|>tool<|end_header_id|>\n\n' + text + '<|eot_id|>')",
     .prefix = "bos_token"},
    {.names = "mistral mixtral",
     .user = "'[INST] ' + text + ' [/INST]'",
     .answer = kSpacedAnswer,
     .prefix = "bos_token"},
    {.names = "deepseek2 deepseek2-lite",
     .user = R"('User: ' + text + '\n\n')",
     .header = "'Assistant:'",
     .system = R"(text + '\n\n')",
     .prefix = "bos_token"},
    {.names = "deepseek3",
     .user = "'<｜User｜>' + text",
     .header = "'<｜Assistant｜>'",
     .prefix = "bos_token"},
    // The next turn's header is what ends an answer.
    {.names = "glm4",
     .user = R"(('<|user|>' if loop.first else '') + '\n' + text)",
     .header = "'<|assistant|>'",
     .answer = R"('\n' + text + (eos_token if loop.last else '<|user|>'))",
     .system = R"('<|system|>\n' + text)",
     .prefix = "'[gMASK]<sop>'"},
    {.names = "gemma",
     .user = R"('<start_of_turn>user\n' + text + '<end_of_turn>\n')",
     .header = R"('<start_of_turn>model\n')",
     .answer = "text + (eos_token if loop.last else '<end_of_turn>')",
     .tool = R"('<start_of_turn>tool\n' + text + '<end_of_turn>\n')",
     .prefix = "bos_token",
     .separator = R"('\n')"},
    {.names = "alpaca",
     .user = R"('### Instruction:\n' + text + '\n\n')",
     .header = R"('### Response:\n')",
     .separator = R"('\n\n')",
     .default_system =
         R"('Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n')"},
    {.names = "default",
     .user = R"('Human: ' + text + '\n')",
     .header = "'Assistant:'",
     .system = R"(text + '\n')",
     .separator = R"('\n')"},
    {.names = "empty", .user = "text", .answer = "text"},
    {.names = "trl", .user = "text", .answer = "text", .prefix = "bos_token"},
};

constexpr std::string_view kOwnTemplates[] = {"bailing_mini", "glm4_moe", "magistral"};

// Each $NAME takes one of the members above.
constexpr std::string_view kTemplate = R"jinja(
{%- if tools or messages | selectattr('tool_calls') | list -%}
  {{ raise_exception('A prompt type has no form for tools. Use the template of the model.') }}
{%- endif -%}
{%- set has_system = messages[0].role == 'system' -%}
{%- set system = messages[0].content if has_system else $DEFAULT -%}
{%- set no_thought = '<think>\n\n</think>\n\n' if $THINKS else '' -%}
{%- set thinking = enable_thinking if enable_thinking is defined else none -%}
{{ $PREFIX }}
{%- if system -%}
  {%- set text = system -%}
  {{ $SYSTEM }}
{%- endif -%}
{%- for message in messages[1 if has_system else 0:] -%}
  {%- set text = message.content -%}
  {%- if message.role == 'assistant' -%}
    {%- if $THINKS and thinking is false -%}
      {%- set text = text.split('</think>')[-1].lstrip('\n') -%}
    {%- endif -%}
    {%- set inserted = '' if '</think>' in text else no_thought -%}
    {{ $HEADER + ('' if thinking else inserted) }}
    {%- generation -%}
      {{ (inserted if thinking else '') + $ANSWER }}
    {%- endgeneration -%}
  {%- elif message.role == 'user' -%}
    {{ ('' if loop.first else $SEPARATOR) + $USER }}
  {%- else -%}
    {%- if message.role != 'tool' or ($TOOL) is none -%}
      {{ raise_exception('This prompt type has no place for that turn: ' + message.role) }}
    {%- endif -%}
    {{ $SEPARATOR + $TOOL }}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{ $HEADER + ('' if thinking else no_thought) }}
{%- endif -%}
)jinja";

}  // namespace

std::optional<std::string> TemplateOfPromptType(std::string_view name) {
  if (std::ranges::count(kOwnTemplates, name) > 0) return "";
  for (const PromptType& type : kPromptTypes) {
    const std::vector<std::string_view> names = absl::StrSplit(type.names, ' ');
    if (std::ranges::count(names, name) == 0) continue;
    return absl::StrReplaceAll(kTemplate.substr(1), {{"$USER", type.user},
                                                     {"$HEADER", type.header},
                                                     {"$ANSWER", type.answer},
                                                     {"$SYSTEM", type.system},
                                                     {"$TOOL", type.tool},
                                                     {"$PREFIX", type.prefix},
                                                     {"$SEPARATOR", type.separator},
                                                     {"$DEFAULT", type.default_system},
                                                     {"$THINKS", type.thinks ? "true" : "false"}});
  }
  return std::nullopt;
}

}  // namespace ballast::chat
