#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/jinja/value.h"

namespace ballast::data {

// The names of a record's keys and roles, as MindSpeed-LLM's --map-keys changes them.
class RecordKeys {
 public:
  // `map_keys` is a JSON object, or empty. Its `tags` may be nested, as upstream's are.
  static absl::StatusOr<RecordKeys> Parse(const std::string& map_keys);

  // The value that a record or a message has under the first of `usual` names that it holds, or
  // under the one that --map-keys gives for `key`. It is undefined if that is missing or null.
  jinja::Value In(const jinja::Value& object, std::string_view key,
                  std::initializer_list<std::string_view> usual) const;
  // The role that --map-keys means by a tag, such as "user" for the value of `user_tag`.
  std::optional<std::string> RoleOf(std::string_view tag) const;

 private:
  absl::Status Add(const jinja::Value& object);

  std::map<std::string, std::string, std::less<>> names_;  // An empty name turns its key off.
};

}  // namespace ballast::data
