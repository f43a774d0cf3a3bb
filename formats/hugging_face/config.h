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

// A config.json. A key may be "object.member". The first refusal is kept and reading goes on with
// zeros, so a reader asks `status` once, at its end.
class Config {
 public:
  using Value =
      std::variant<std::nullptr_t, bool, int64_t, double, std::string, std::vector<int64_t>>;

  Config();
  Config(Config&&) noexcept;
  Config& operator=(Config&&) noexcept;
  ~Config();

  static absl::StatusOr<Config> Read(const std::filesystem::path& folder);
  Config Copy() const;
  std::string FileText() const;

  // Whether it is there and not null.
  bool Has(std::string_view key) const;
  // The value as JSON.
  std::string Shown(std::string_view key) const;

  // These refuse a value of another type. Null is false and the empty list.
  int64_t Integer(std::string_view key);
  double Number(std::string_view key);
  bool Switch(std::string_view key);
  std::string Text(std::string_view key);
  // One integer is a list of one.
  std::vector<int64_t> Integers(std::string_view key);

  void Set(std::string_view key, const Value& value);
  void Erase(std::string_view key);
  // Does nothing unless `from` is there and not null.
  void Rename(std::string_view from, std::string_view to);

  // Each takes the text of a JSON object.
  void AddMissing(std::string_view object);
  // A key that is there and not null must have the object's value.
  void Require(std::string_view object);

  // `why` goes on from "has KEY: VALUE, ", and ends with the fix.
  void Refuse(std::string_view key, std::string_view why);
  const absl::Status& status() const { return status_; }

 private:
  const nlohmann::json& At(std::string_view key) const;

  std::filesystem::path path_;
  std::unique_ptr<nlohmann::json> json_;
  absl::Status status_;
};

}  // namespace ballast::hugging_face
