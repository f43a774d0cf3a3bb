#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ballast::formats {

// Small files that are held in memory: their bytes, by their paths relative to some folder.
using NamedFiles = std::map<std::string, std::string>;

inline constexpr int64_t kMaxNamedFileBytes = 128 << 20;

// Whether a file of that name is JSON, a Jinja template or plain text.
bool IsTextName(std::string_view name);

// Adds `file` under `name`, unless it is missing or no regular file. A text is added as
// `ReadTextFile` gives it, since other programs would take a byte-order mark for content.
absl::Status AddIfPresent(const std::filesystem::path& file, const std::string& name,
                          NamedFiles& files);

// Writes and syncs them in `folder`, which must exist. A name may have one subfolder or several.
absl::Status WriteNamedFiles(const NamedFiles& files, const std::filesystem::path& folder);

}  // namespace ballast::formats
