#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace ballast::formats {

// A text file as if it had been saved plainly: without a byte-order mark, in UTF-8 if it was in
// UTF-16, and with every line ended by LF. Other bytes pass unchanged.
//
// NotFound if it is missing, and OutOfRange if it is longer than `max_bytes`.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes);

// Why a file could not be opened or read, from errno.
absl::Status FileError(const std::filesystem::path& path, int error);

}  // namespace ballast::formats
