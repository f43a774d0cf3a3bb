#include "formats/hugging_face/config.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/files/json_object.h"
#include "formats/hugging_face/json_file.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxShownBytes = 80;

// Whether it is an integer so small that the product of two fits in 64 bits.
bool IsSmallInteger(const Json& value) {
  return value.is_number_integer() &&
         std::abs(value.get<double>()) <= std::numeric_limits<int32_t>::max();
}

}  // namespace

Config::Config() : json_(std::make_unique<Json>(Json::value_t::object)) {}
Config::Config(Config&&) noexcept = default;
Config& Config::operator=(Config&&) noexcept = default;
Config::~Config() = default;

absl::StatusOr<Config> Config::Read(const std::filesystem::path& folder) {
  return ReadFile(folder / kConfigName);
}

absl::StatusOr<Config> Config::ReadFile(const std::filesystem::path& file) {
  Config config;
  config.path_ = file;
  ABSL_ASSIGN_OR_RETURN(*config.json_, ReadObject(config.path_));
  return config;
}

Config Config::Copy() const {
  Config copy;
  copy.path_ = path_;
  *copy.json_ = *json_;
  return copy;
}

std::string Config::FileText() const { return json_->dump(2) + "\n"; }

const Json& Config::At(std::string_view key) const {
  static const Json null;
  const Json* value = json_.get();
  for (const std::string_view name : absl::StrSplit(key, '.')) {
    const auto member = value->find(name);
    if (member == value->end()) return null;
    value = &*member;
  }
  return *value;
}

bool Config::Has(std::string_view key) const { return !At(key).is_null(); }

std::string Config::Shown(std::string_view key) const { return At(key).dump(); }

int64_t Config::Integer(std::string_view key) {
  if (IsSmallInteger(At(key))) return At(key).get<int64_t>();
  Refuse(key, "which is not a 32-bit integer. Make it one.");
  return 0;
}

double Config::Number(std::string_view key) {
  if (At(key).is_number()) return At(key).get<double>();
  Refuse(key, "which is not a number. Make it one.");
  return 0;
}

bool Config::Switch(std::string_view key) {
  if (At(key).is_boolean()) return At(key).get<bool>();
  if (Has(key)) Refuse(key, "which is not a switch. Make it true or false.");
  return false;
}

std::string Config::Text(std::string_view key) {
  if (At(key).is_string()) return At(key).get<std::string>();
  Refuse(key, "which is not a string. Make it one.");
  return "";
}

std::vector<int64_t> Config::Integers(std::string_view key) {
  std::vector<int64_t> numbers;
  for (const Json& number : At(key)) {
    if (!IsSmallInteger(number)) {
      Refuse(key, "which is not a list of integers. Make it one.");
      return {};
    }
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

std::vector<std::string> Config::Texts(std::string_view key) {
  const Json& list = At(key);
  if (list.is_array() && std::ranges::all_of(list, &Json::is_string)) return list;
  if (Has(key)) Refuse(key, "which is not a list of strings. Make it one.");
  return {};
}

void Config::Set(std::string_view key, const Value& value) {
  Json* place = json_.get();
  for (const std::string_view name : absl::StrSplit(key, '.')) {
    if (!place->is_object()) *place = Json::object();
    place = &(*place)[std::string(name)];
  }
  std::visit([&](const auto& held) { *place = held; }, value);
}

void Config::Erase(std::string_view key) {
  const size_t dot = key.rfind('.');
  const Json& parent = dot == std::string_view::npos ? *json_ : At(key.substr(0, dot));
  // An object is a part of `json_`, which this method may change.
  if (parent.is_object()) const_cast<Json&>(parent).erase(std::string(key.substr(dot + 1)));
}

void Config::Rename(std::string_view from, std::string_view to) {
  if (!Has(from)) return;
  Json value = At(from);
  (*json_)[std::string(to)] = std::move(value);
  Erase(from);
}

void Config::ApplyChanges(const Config& before, const Config& after) {
  for (const auto& [key, value] : before.json_->items()) {
    if (!after.json_->contains(key)) Erase(key);
  }
  for (const auto& [key, value] : after.json_->items()) {
    if (before.At(key) != value) (*json_)[key] = value;
  }
}

void Config::AddMissing(std::string_view object) {
  const Json defaults = formats::ParseJsonObject(object).value();
  for (const auto& [key, value] : defaults.items()) json_->emplace(key, value);
}

void Config::Require(std::string_view object) {
  const Json required = formats::ParseJsonObject(object).value();
  for (const auto& [key, value] : required.items()) {
    if (!Has(key) || At(key) == value) continue;
    Refuse(key, absl::StrCat("and Ballast computes this family only with ", value.dump(),
                             ". Use a model that has that."));
  }
}

void Config::Refuse(std::string_view key, std::string_view why) {
  const std::string value = Printable(Shortened(Shown(key), kMaxShownBytes));
  status_.Update(Refusal(path_, absl::StrCat("has ", key, ": ", value, ", ", why)));
}

}  // namespace ballast::hugging_face
