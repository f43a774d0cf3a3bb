#include "data/conversations/record_keys.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "formats/jinja/json.h"

namespace ballast::data {

namespace {

constexpr std::pair<std::string_view, std::string_view> kRoleTags[] = {
    {"user_tag", "user"},
    {"assistant_tag", "assistant"},
    {"system_tag", "system"},
    {"observation_tag", "tool"},
    {"function_tag", "function_call"}};
constexpr std::string_view kKeys[] = {"prompt",   "query",    "response",   "history",
                                      "system",   "messages", "tools",      "chosen",
                                      "rejected", "role_tag", "content_tag"};

}  // namespace

absl::StatusOr<RecordKeys> RecordKeys::Parse(const std::string& map_keys) {
  RecordKeys keys;
  if (map_keys.empty()) return keys;
  const absl::StatusOr<jinja::Value> object = jinja::ParseJson(map_keys);
  if (!object.ok() || !object->is(jinja::Value::Kind::kDict)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        R"(--map-keys %s is not a JSON object. Write it as '{"prompt": "question"}'.)",
        Quoted(map_keys)));
  }
  ABSL_RETURN_IF_ERROR(keys.Add(*object));
  return keys;
}

absl::Status RecordKeys::Add(const jinja::Value& object) {
  for (size_t i = 0; i < object.keys().size(); ++i) {
    const std::string& key = object.keys()[i].text();
    const jinja::Value& name = object.items()[i];
    if (key == "tags" && name.is(jinja::Value::Kind::kDict)) {
      ABSL_RETURN_IF_ERROR(Add(name));
      continue;
    }
    const bool is_known =
        std::ranges::count(kKeys, key) + std::ranges::count(kRoleTags | std::views::keys, key) > 0;
    if (!is_known || !(name.is_string() || name.is_absent())) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--map-keys cannot map %s so. Give a name for any of %s, and %s.", Quoted(key),
          absl::StrJoin(kKeys, ", "),
          absl::StrJoin(kRoleTags, ", ",
                        [](std::string* out, const auto& tag) { *out += tag.first; })));
    }
    names_[key] = name.is_string() ? name.text() : "";
  }
  return absl::OkStatus();
}

jinja::Value RecordKeys::In(const jinja::Value& object, std::string_view key,
                            std::initializer_list<std::string_view> usual) const {
  std::vector<std::string_view> names = usual;
  if (const auto mapped = names_.find(key); mapped != names_.end()) names = {mapped->second};
  for (const std::string_view name : names) {
    if (jinja::Value value = object[name]; !name.empty() && !value.is_absent()) return value;
  }
  return {};
}

std::optional<std::string> RecordKeys::RoleOf(std::string_view tag) const {
  for (const auto& [key, role] : kRoleTags) {
    const auto mapped = names_.find(key);
    if (mapped != names_.end() && mapped->second == tag) return std::string(role);
  }
  return std::nullopt;
}

}  // namespace ballast::data
