#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace ballast::hugging_face {

inline constexpr std::string_view kConfigName = "config.json";
inline constexpr std::string_view kGenerationConfigName = "generation_config.json";

// A config.json. A key may name a nested value, as "object.member". After an error the getters
// return zeros and the first error is kept, so a caller checks `status` once, at the end.
class Config {
 public:
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string,
                             std::vector<int64_t>, std::vector<std::string>>;

  Config();
  Config(Config&&) noexcept;
  Config& operator=(Config&&) noexcept;
  ~Config();

  static absl::StatusOr<Config> Read(const std::filesystem::path& folder);
  // Reads another file of a model folder that holds one object, such as generation_config.json.
  static absl::StatusOr<Config> ReadFile(const std::filesystem::path& file);
  Config Copy() const;
  std::string FileText() const;

  // Whether the key is present and not null.
  bool Has(std::string_view key) const;
  // The value as JSON.
  std::string Shown(std::string_view key) const;

  // These refuse a value of another type. Null reads as false, or as the empty list.
  int64_t Integer(std::string_view key);
  double Number(std::string_view key);
  bool Switch(std::string_view key);
  std::string Text(std::string_view key);
  std::vector<std::string> Texts(std::string_view key);
  // A single integer reads as a list of one.
  std::vector<int64_t> Integers(std::string_view key);

  void Set(std::string_view key, const Value& value);
  void Erase(std::string_view key);
  // Does nothing unless `from` is there and not null.
  void Rename(std::string_view from, std::string_view to);

  // Takes over each key of `after` whose value is not `before`'s, and erases those that it has
  // lost.
  void ApplyChanges(const Config& before, const Config& after);
  // Adds the members that the config lacks. `object` is the text of a JSON object.
  void AddMissing(std::string_view object);
  // Refuses each key of `object` that the config sets to another value than `object`'s or null.
  void Require(std::string_view object);

  // Records an error. `why` continues "config.json has KEY: VALUE, ", and ends with the fix.
  void Refuse(std::string_view key, std::string_view why);
  const absl::Status& status() const { return status_; }

 private:
  const nlohmann::json& At(std::string_view key) const;

  std::filesystem::path path_;
  std::unique_ptr<nlohmann::json> json_;
  absl::Status status_;
};

}  // namespace ballast::hugging_face
