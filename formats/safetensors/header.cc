#include "formats/safetensors/header.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/json_object.h"
#include "formats/files/text_file.h"
#include "nlohmann/json.hpp"

namespace ballast::safetensors {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxJsonBytes = 100'000'000;      // The format itself sets this limit.
constexpr uint64_t kMaxNumber = uint64_t{1} << 60;  // Sums of two such numbers cannot overflow.

std::optional<std::vector<int64_t>> NumbersAt(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> numbers;
  for (const nlohmann::json& number : *list) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > kMaxNumber) return std::nullopt;
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

std::optional<TensorInfo> ParseTensorInfo(const nlohmann::json& json, int64_t data_start) {
  const auto shape = NumbersAt(json, "shape");
  const auto offsets = NumbersAt(json, "data_offsets");
  const auto dtype = json.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || dtype == json.end() || !dtype->is_string()) {
    return std::nullopt;
  }
  TensorInfo tensor{.dtype = dtype->get<std::string>(),
                    .shape = *shape,
                    .offset = data_start + offsets->front(),
                    .bytes = offsets->back() - offsets->front()};
  int64_t bytes = tensor.dtype == "F32" ? 4 : 2;
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  if (tensor.bytes < 0 || (tensor.is_float() && tensor.bytes != bytes)) return std::nullopt;
  return tensor;
}

absl::Status CheckTensorsFillFile(const Header& header, int64_t data_start, int64_t file_bytes) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  spans.reserve(header.tensors.size());
  for (const auto& [name, tensor] : header.tensors) spans.emplace_back(tensor.offset, tensor.bytes);
  std::ranges::sort(spans);
  int64_t end = data_start;
  for (const auto& [offset, bytes] : spans) {
    if (offset != end) return absl::DataLossError("has tensors that overlap or leave a gap");
    end += bytes;
  }
  if (end == file_bytes) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("%s: it has %d bytes, and its header describes %d",
                                             file_bytes < end ? "is truncated" : "is too long",
                                             file_bytes, end));
}

}  // namespace

absl::Status ReadAt(const FileDescriptor& file, const std::filesystem::path& path, int64_t offset,
                    std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t got = pread(file.get(), bytes.data(), bytes.size(), offset);
    if (got == 0) return absl::DataLossError("is truncated");
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return formats::FileError(path, errno);
    bytes = bytes.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadHeader(const FileDescriptor& file,
                                       const std::filesystem::path& path, int64_t file_bytes) {
  int64_t length = 0;
  ABSL_RETURN_IF_ERROR(ReadAt(file, path, 0, std::as_writable_bytes(std::span(&length, 1))));
  if (length < 0 || length > kMaxJsonBytes) return absl::DataLossError("has no safetensors header");
  if (kLengthBytes + length > file_bytes) return absl::DataLossError("is truncated");
  std::string header(kLengthBytes + length, '\0');
  ABSL_RETURN_IF_ERROR(ReadAt(file, path, 0, std::as_writable_bytes(std::span(header))));
  return header;
}

absl::StatusOr<Header> ParseHeader(std::string_view header, int64_t file_bytes) {
  const absl::StatusOr<nlohmann::json> json = formats::ParseJsonObject(header.substr(kLengthBytes));
  if (!json.ok()) {
    return absl::DataLossError(absl::StrCat("has a header that ", json.status().message()));
  }
  Header parsed;
  for (const auto& [name, entry] : json->items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) parsed.metadata[key] = value.get<std::string>();
      }
    } else if (std::optional<TensorInfo> tensor = ParseTensorInfo(entry, std::ssize(header))) {
      parsed.tensors[name] = *std::move(tensor);
    } else {
      return absl::DataLossError("has a type, shape and offsets that disagree for " + Quoted(name));
    }
  }
  ABSL_RETURN_IF_ERROR(CheckTensorsFillFile(parsed, std::ssize(header), file_bytes));
  return parsed;
}

std::string FrameHeader(std::string json) {
  while (json.size() % kLengthBytes != 0) json += ' ';
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
}

}  // namespace ballast::safetensors
