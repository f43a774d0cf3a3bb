#include "data/conversations/record.h"

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/json_line.h"
#include "formats/jinja/json.h"
#include "formats/jinja/print.h"

namespace ballast::data {

namespace {

using chat::Conversation;
using jinja::Value;

absl::StatusOr<Value> ParseLeniently(std::string_view json) {
  absl::StatusOr<Value> value = jinja::ParseJson(json);
  if (absl::IsInvalidArgument(value.status())) {
    value = jinja::ParseJson(AsStrictJson(json, '0'));
    // A text with a stand-in changes when the stand-in does.
    if (value.ok() && *value != jinja::ParseJson(AsStrictJson(json, '1')).value_or(Value())) {
      return absl::InvalidArgumentError(
          R"(A string has half of a surrogate pair, such as \ud83d, which is no character. Remove it.)");
    }
  }
  if (absl::IsOutOfRange(value.status()))
    return absl::InvalidArgumentError(
        absl::StrCat("In this record ", value.status().message(), ". Simplify it."));
  if (value.ok() && value->is(Value::Kind::kDict)) return value;
  return absl::InvalidArgumentError(
      IsUtf8(json)
          ? "This is not a JSON object. Write one whole object on each line, or one array of them."
          : "This is not UTF-8. Save the file as UTF-8.");
}

absl::Status WrongType(std::string_view what, const Value& value, std::string_view wanted) {
  const bool is_missing = value.is_absent();
  return absl::InvalidArgumentError(
      absl::StrFormat("Its %s is %s. Make it %s, or name its key with --map-keys.", what,
                      is_missing ? "missing" : value.Described(), wanted));
}

// Tables hold nested values as JSON text.
absl::StatusOr<Value> ListOrItsJson(const Value& value, std::string_view what) {
  Value parsed =
      value.is_string() && value ? jinja::ParseJson(value.text()).value_or(value) : value;
  if (!parsed) return Value::List({});
  if (parsed.is(Value::Kind::kDict)) return Value::List({parsed});
  if (!parsed.is(Value::Kind::kList))
    return WrongType(what, parsed, "a list, or the JSON text of one");
  return parsed;
}

// ShareGPT has a tool or a call bare, and transformers within {"type": "function", ...}.
Value AsFunctions(const Value& list) {
  Value::Items functions = list.items();
  for (Value& item : functions) {
    if (item["function"]) continue;
    item = Value::Dict(
        {{Value::String("type"), Value::String("function")}, {Value::String("function"), item}});
  }
  return Value::List(std::move(functions));
}

// An "Assistant" would otherwise be no answer. A role that is not known is the template's affair.
std::string UsualRole(const std::string& tag) {
  static const std::map<std::string, std::string> roles = {
      {"assistant", "assistant"}, {"gpt", "assistant"}, {"user", "user"},       {"human", "user"},
      {"system", "system"},       {"tool", "tool"},     {"observation", "tool"}};
  const auto known = roles.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace(tag)));
  return known != roles.end() ? known->second : tag;
}

class RecordParser {
 public:
  RecordParser(const Value& record, const RecordKeys& keys) : record_(record), keys_(keys) {}

  absl::StatusOr<Record> Parse() {
    const Value chosen = keys_.In(record_, "chosen", {"chosen"});
    const Value rejected = keys_.In(record_, "rejected", {"rejected"});
    const bool is_pair = !chosen.is_absent() || !rejected.is_absent();
    Conversation start;
    ABSL_ASSIGN_OR_RETURN(const bool has_answers, AddStart(is_pair, start));
    Record record(is_pair ? 2 : 1, start);
    if (is_pair) {
      ABSL_RETURN_IF_ERROR(AddPairSide(chosen, "chosen answer", record[0]));
      ABSL_RETURN_IF_ERROR(AddPairSide(rejected, "rejected answer", record[1]));
    } else if (!has_answers) {
      ABSL_RETURN_IF_ERROR(
          AddTurns(keys_.In(record_, "response", {"output", "completion", "response"}), "assistant",
                   "answer", /*trains=*/true, record[0]));
    }
    for (Conversation& conversation : record) {
      ABSL_RETURN_IF_ERROR(AddSettings(conversation));
      if (is_sharegpt_ && !Alternates(conversation)) return Record();
    }
    return record;
  }

 private:
  // Adds all before the record's own answer. Returns whether that is a whole conversation.
  absl::StatusOr<bool> AddStart(bool is_pair, Conversation& conversation) {
    const Value messages =
        keys_.In(record_, "messages", {"messages", "conversations", "conversation"});
    const Value prompt = keys_.In(record_, "prompt", {"instruction", "prompt"});
    if (!messages.is_absent()) {
      // A published pair may repeat its chosen side as `messages`, which `AddPairSide` replaces.
      ABSL_ASSIGN_OR_RETURN(const Value list, ListOrItsJson(messages, "conversation"));
      ABSL_RETURN_IF_ERROR(AddTurns(list, "", "conversation", /*trains=*/!is_pair, conversation));
      return true;
    }
    if (prompt.is_absent() && is_pair) return false;
    if (prompt.is_absent()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "This is no conversation: its keys are %s. Give it messages, conversations, instruction "
          "and output, or prompt and completion, or name its keys with --map-keys.",
          Printable(Shortened(jinja::ToJson(Value::List(record_.keys())), 200))));
    }
    ABSL_ASSIGN_OR_RETURN(const Value history,
                          ListOrItsJson(keys_.In(record_, "history", {"history"}), "history"));
    for (const Value& exchange : history.items()) {
      if (exchange.items().size() != 2)
        return WrongType("history", history, "pairs of a question and an answer");
      ABSL_RETURN_IF_ERROR(AddTurns(exchange.items()[0], "user", "history", false, conversation));
      ABSL_RETURN_IF_ERROR(
          AddTurns(exchange.items()[1], "assistant", "history", !is_pair, conversation));
    }
    const Value query = keys_.In(record_, "query", {"input"});
    if (query && !query.is_string()) return WrongType("input", query, "a string");
    const bool joins = query && prompt.is_string();
    ABSL_RETURN_IF_ERROR(AddTurns(
        joins ? Value::String(absl::StrCat(prompt.text(), prompt ? "\n" : "", query.text()))
              : prompt,
        "user", "prompt", /*trains=*/false, conversation));
    return false;
  }

  // Only the last answer counts. A side that starts before an answer is the whole conversation.
  absl::Status AddPairSide(const Value& side, std::string_view what, Conversation& conversation) {
    Conversation own;
    ABSL_RETURN_IF_ERROR(AddTurns(side, "assistant", what, /*trains=*/false, own));
    if (own.messages.empty() || RoleOf(own.messages.back()) != "assistant")
      return WrongType(what, side, "one that ends with an assistant's turn");
    if (RoleOf(own.messages.front()) != "assistant") conversation = {};
    for (const Value& message : own.messages) conversation.Add(message);
    if (conversation.messages.size() == 1)
      return WrongType("prompt", {}, "a string or a list of messages");
    conversation.trained.back() = true;
    return absl::OkStatus();
  }

  // `turns` is a text, which gets that role, or one message, or a list of them.
  absl::Status AddTurns(const Value& turns, std::string_view role, std::string_view what,
                        bool trains, Conversation& conversation) {
    if (turns.is_string()) {
      conversation.Add(chat::MakeMessage(role, turns.text()), trains);
      return absl::OkStatus();
    }
    const Value list = turns.is(Value::Kind::kDict) ? Value::List({turns}) : turns;
    if (!list.is(Value::Kind::kList))
      return WrongType(what, turns, "a string or a list of messages");
    for (const Value& turn : list.items()) {
      ABSL_ASSIGN_OR_RETURN(const Value message, MessageOf(turn));
      // OpenAI's format gives an answer that is not to be learnt the weight 0.
      conversation.Add(message,
                       trains && RoleOf(message) == "assistant" && turn["weight"] != Value::Int(0));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Value> MessageOf(const Value& turn) {
    const Value tag = keys_.In(turn, "role_tag", {"role", "from"});
    const Value content = keys_.In(turn, "content_tag", {"content", "value"});
    if (!tag.is_string()) return WrongType("message's role", tag, "a string");
    if (!content.is_string() && !content.is(Value::Kind::kList) && !turn["tool_calls"] &&
        !(content.is(Value::Kind::kDict) && tag.text() == "tool"))
      return WrongType("message's content", content, "a string");
    const std::string role = keys_.RoleOf(tag.text()).value_or(UsualRole(tag.text()));
    is_sharegpt_ = is_sharegpt_ || turn["from"];
    Value::Entries entries;
    for (size_t i = 0; i < turn.keys().size(); ++i)
      entries.emplace_back(turn.keys()[i], turn.items()[i]);
    const bool is_call = role == "function_call";
    entries.emplace_back(Value::String("role"), Value::String(is_call ? "assistant" : role));
    if (!content.is_absent())
      entries.emplace_back(Value::String("content"), is_call ? Value::String("") : content);
    if (is_call) {
      ABSL_ASSIGN_OR_RETURN(const Value calls, ListOrItsJson(content, "function call"));
      entries.emplace_back(Value::String("tool_calls"), AsFunctions(calls));
    }
    return Value::Dict(std::move(entries));
  }

  absl::Status AddSettings(Conversation& conversation) const {
    if (conversation.messages.empty()) return WrongType("conversation", {}, "a list of messages");
    const Value system = keys_.In(record_, "system", {"system"});
    if (system && !system.is_string()) return WrongType("system message", system, "a string");
    if (system && RoleOf(conversation.messages.front()) != "system") {
      conversation.messages.insert(conversation.messages.begin(),
                                   chat::MakeMessage("system", system.text()));
      conversation.trained.insert(conversation.trained.begin(), false);
    }
    ABSL_ASSIGN_OR_RETURN(const Value tools,
                          ListOrItsJson(keys_.In(record_, "tools", {"tools"}), "list of tools"));
    if (tools) conversation.tools = is_sharegpt_ ? AsFunctions(tools) : tools;
    conversation.variables = record_["chat_template_kwargs"];
    return absl::OkStatus();
  }

  static std::string RoleOf(const Value& message) { return message["role"].text(); }

  // After any system message, a user or a tool and the assistant take turns, and the assistant
  // ends.
  static bool Alternates(const Conversation& conversation) {
    const std::span turns = std::span(conversation.messages)
                                .subspan(RoleOf(conversation.messages.front()) == "system" ? 1 : 0);
    for (size_t i = 0; i < turns.size(); ++i) {
      const std::string role = RoleOf(turns[i]);
      if (i % 2 == 1 ? role != "assistant" : role != "user" && role != "tool") return false;
    }
    return turns.size() % 2 == 0;
  }

  const Value& record_;
  const RecordKeys& keys_;
  bool is_sharegpt_ = false;
};

}  // namespace

absl::StatusOr<Record> ParseRecord(std::string_view json, const RecordKeys& keys) try {
  ABSL_ASSIGN_OR_RETURN(const Value record, ParseLeniently(json));
  return RecordParser(record, keys).Parse();
} catch (const jinja::Error& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("In this record ", error.what(), ". Simplify it."));
}

}  // namespace ballast::data
