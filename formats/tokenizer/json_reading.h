#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "formats/tokenizer/added_tokens.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {

// Parses the text of the file at `path` and gives it to `read`, which may ask for a value as the
// wrong type. An error of `read` continues a sentence that starts with the file's name.
absl::Status ReadJson(std::string_view text, const std::filesystem::path& path,
                      absl::FunctionRef<absl::Status(const nlohmann::json&)> read);

// Returns JSON null if the object has no such key.
const nlohmann::json& Member(const nlohmann::json& object, const char* key);
// For a missing or null member, these return "" and `otherwise`.
std::string TextAt(const nlohmann::json& object, const char* key);
bool SwitchAt(const nlohmann::json& object, const char* key, bool otherwise = false);

absl::StatusOr<int32_t> TokenIdOf(const nlohmann::json& value);
// Reads every field but the id.
AddedToken AddedTokenOf(const nlohmann::json& object);

}  // namespace ballast::formats
