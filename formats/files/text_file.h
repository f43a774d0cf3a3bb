#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace ballast::formats {

// Reads a whole text file. It drops a byte-order mark, converts UTF-16 to UTF-8, and turns every
// line end into LF. Other bytes pass unchanged.
//
// Returns NotFound if it is missing, and OutOfRange if it is longer than `max_bytes`.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes);

// The same, but every byte passes unchanged.
absl::StatusOr<std::string> ReadBytes(const std::filesystem::path& path, int64_t max_bytes);

// The error for a file that could not be opened or read. `error` is an errno value. It is
// Unavailable if the cause lies in the storage or the machine, and so may pass.
absl::Status FileError(const std::filesystem::path& path, int error);

}  // namespace ballast::formats
