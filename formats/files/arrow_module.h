#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "formats/files/byte_source.h"

namespace ballast::formats {

// Where the module and Arrow's libraries lie: lib/ballast-arrow, beside the programs' bin.
std::filesystem::path ArrowFolder();

// The memory that the module takes beside the data, or 0 if it has not been loaded.
int64_t ArrowResidentBytes();

// Opens a regular file that is Parquet, Zstandard or bzip2, by its first bytes. It returns null for
// any other. `format` gets that name, for messages.
absl::StatusOr<std::unique_ptr<ByteSource>> OpenIfArrowReads(const std::filesystem::path& path,
                                                             std::string& format);

}  // namespace ballast::formats
