#include "formats/hugging_face/weights_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "formats/files/output_file.h"
#include "formats/hugging_face/safetensors_files.h"
#include "formats/safetensors/header.h"

namespace ballast::hugging_face {
namespace {

constexpr int64_t kWriteElements = 1 << 18;
// A transposed tensor is written this many elements at a time. Each time takes a pass over all of
// its rows, so the number is large.
constexpr int64_t kTransposedWriteElements = 1 << 24;

using Shard = std::vector<const StoredTensor*>;

uint16_t RoundToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>(std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x8000) >> 16);
}

template <typename Number>
std::string_view BytesOf(std::span<Number> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

int64_t ElementBytes(const StoredTensor& tensor, const WeightsFormat& format) {
  return format.bf16 && !tensor.stays_fp32 ? 2 : 4;
}

// The tensors' names come from the families' table, so they need no JSON escapes.
std::string HeaderOf(const Shard& shard, const WeightsFormat& format) {
  std::string text = R"({"__metadata__":{"format":"pt"})";
  for (int64_t offset = 0; const StoredTensor* tensor : shard) {
    const int64_t width = ElementBytes(*tensor, format);
    absl::StrAppendFormat(&text, R"(,"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%d,%d]})",
                          tensor->name, width == 2 ? "BF16" : "F32",
                          absl::StrJoin(tensor->shape, ","), offset,
                          offset + tensor->size() * width);
    offset += tensor->size() * width;
  }
  return safetensors::FrameHeader(text + '}');
}

class TensorWriter {
 public:
  TensorWriter(const StoredTensor& tensor, const TensorReader& source, bool as_bf16,
               formats::OutputFile& file)
      : tensor_(tensor), source_(source), as_bf16_(as_bf16), file_(file) {}

  absl::Status Write() {
    // A vector is its own transpose, and only a vector alternates without being transposed.
    if (!tensor_.is_transposed && !tensor_.alternates) return WriteRowBlocks();
    const std::vector<StoredTensor::Strides> strides = tensor_.StridesOfBlocks();
    const size_t blocks = strides.size() / tensor_.stacked;
    for (size_t first = 0; first < strides.size(); first += blocks) {
      ABSL_RETURN_IF_ERROR(WriteTransposed(std::span(tensor_.row_blocks).subspan(first, blocks),
                                           std::span(strides).first(blocks)));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status WriteRowBlocks() {
    for (const StoredTensor::RowBlock& block : tensor_.row_blocks) {
      const int64_t size = block.rows * tensor_.columns;
      for (int64_t first = 0; first < size; first += kWriteElements) {
        values_.assign(std::min(kWriteElements, size - first), 0);
        if (!block.name.empty()) {
          ABSL_RETURN_IF_ERROR(source_(block.name, first, values_));
        }
        ABSL_RETURN_IF_ERROR(Flush());
      }
    }
    return absl::OkStatus();
  }

  absl::Status WriteTransposed(std::span<const StoredTensor::RowBlock> blocks,
                               std::span<const StoredTensor::Strides> strides) {
    const int64_t rows = tensor_.rows() / tensor_.stacked;
    const int64_t step = std::max<int64_t>(1, kTransposedWriteElements / rows);
    for (int64_t column = 0; column < tensor_.columns; column += step) {
      const int64_t width = std::min(step, tensor_.columns - column);
      values_.assign(width * rows, 0);
      for (size_t i = 0; i < blocks.size(); ++i)
        ABSL_RETURN_IF_ERROR(ReadColumns(blocks[i], strides[i], column, width));
      ABSL_RETURN_IF_ERROR(Flush());
    }
    return absl::OkStatus();
  }

  // Puts some of a block's columns into `values_`, as its rows.
  absl::Status ReadColumns(const StoredTensor::RowBlock& block, StoredTensor::Strides strides,
                           int64_t column, int64_t width) {
    const int64_t at_once =
        width == tensor_.columns ? std::max<int64_t>(1, kWriteElements / width) : 1;
    std::vector<float> lines;
    for (int64_t row = 0; !block.name.empty() && row < block.rows; row += at_once) {
      lines.resize(std::min(at_once, block.rows - row) * width);
      ABSL_RETURN_IF_ERROR(source_(block.name, row * tensor_.columns + column, lines));
      for (int64_t i = 0; i < std::ssize(lines); ++i)
        values_[strides.first + (row + i / width) * strides.row + i % width * strides.column] =
            lines[i];
    }
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (!as_bf16_) return file_.Write(BytesOf(std::span(values_)));
    halves_.resize(values_.size());
    std::ranges::transform(values_, halves_.begin(),
                           [](float value) { return RoundToBf16(value); });
    return file_.Write(BytesOf(std::span(halves_)));
  }

  const StoredTensor& tensor_;
  const TensorReader& source_;
  bool as_bf16_;
  formats::OutputFile& file_;
  std::vector<float> values_;
  std::vector<uint16_t> halves_;
};

absl::Status WriteShard(Shard shard, const TensorReader& source, const WeightsFormat& format,
                        const std::filesystem::path& path) {
  // Wider types come first, so that each tensor is aligned to its element size.
  std::ranges::stable_partition(
      shard, [&](const StoredTensor* tensor) { return ElementBytes(*tensor, format) == 4; });
  ABSL_ASSIGN_OR_RETURN(formats::OutputFile file, formats::OutputFile::Create(path));
  ABSL_RETURN_IF_ERROR(file.Write(HeaderOf(shard, format)));
  for (const StoredTensor* tensor : shard) {
    ABSL_RETURN_IF_ERROR(
        TensorWriter(*tensor, source, ElementBytes(*tensor, format) == 2, file).Write());
  }
  return file.Sync();
}

}  // namespace

absl::StatusOr<WrittenWeights> WriteWeights(std::span<const StoredTensor> tensors,
                                            const TensorReader& source, const WeightsFormat& format,
                                            const std::filesystem::path& folder) {
  WrittenWeights written;
  std::vector<Shard> shards;
  for (int64_t bytes_left = -1; const StoredTensor& tensor : tensors) {
    const int64_t bytes = tensor.size() * ElementBytes(tensor, format);
    if (bytes > bytes_left) {
      shards.emplace_back();
      bytes_left = format.max_shard_bytes;
    }
    shards.back().push_back(&tensor);
    bytes_left -= bytes;
    written.bytes += bytes;
  }
  written.files = std::ssize(shards);
  if (written.files == 1) {
    ABSL_RETURN_IF_ERROR(WriteShard(shards.front(), source, format, folder / format.file_name));
    return written;
  }
  std::vector<std::string> lines;
  for (int number = 0; const Shard& shard : shards) {
    const std::string name =
        absl::StrFormat("model-%05d-of-%05d.safetensors", ++number, written.files);
    ABSL_RETURN_IF_ERROR(WriteShard(shard, source, format, folder / name));
    for (const StoredTensor* tensor : shard) {
      lines.push_back(absl::StrFormat(R"(    "%s": "%s")", tensor->name, name));
    }
  }
  ABSL_RETURN_IF_ERROR(formats::WriteFileDurably(
      folder / kIndexName,
      absl::StrFormat("{\n  \"metadata\": {\"total_size\": %d},\n  \"weight_map\": {\n%s\n  }\n}\n",
                      written.bytes, absl::StrJoin(lines, ",\n"))));
  return written;
}

}  // namespace ballast::hugging_face
