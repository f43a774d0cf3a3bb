#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"

// The safetensors container, which both checkpoints and Hugging Face models use. A file is a
// 64-bit little-endian length, that many bytes of JSON, and the tensors' data. "Header" here means
// the length and the JSON together.
//
// A malformed file gives DataLoss, with a message that lacks its subject, such as "is truncated".
// The caller names the file, adds the fix and chooses the code. Other errors are whole sentences.
namespace ballast::safetensors {

struct TensorInfo {
  std::string dtype;  // Such as "BF16".
  std::vector<int64_t> shape;
  int64_t offset = 0;  // Where the data starts, counted from the start of the file.
  int64_t bytes = 0;

  // Only for these types is `bytes` checked against the shape.
  bool is_float() const { return dtype == "F32" || dtype == "F16" || dtype == "BF16"; }
};

struct Header {
  std::map<std::string, TensorInfo> tensors;
  std::map<std::string, std::string> metadata;
};

// Fills `bytes` from the file. `path` is only for the error message.
absl::Status ReadAt(const FileDescriptor& file, const std::filesystem::path& path, int64_t offset,
                    std::span<std::byte> bytes);

// Returns the header unparsed, so that the caller can verify a checksum first.
absl::StatusOr<std::string> ReadHeader(const FileDescriptor& file,
                                       const std::filesystem::path& path, int64_t file_bytes);

// Parses what `ReadHeader` returned, and checks that the tensors fill the rest of the file exactly.
absl::StatusOr<Header> ParseHeader(std::string_view header, int64_t file_bytes);

// Pads the JSON so that the data after it is aligned, and puts its length in front.
std::string FrameHeader(std::string json);

}  // namespace ballast::safetensors
