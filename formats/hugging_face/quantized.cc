#include "formats/hugging_face/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/hugging_face/json_file.h"
#include "layout/range.h"

namespace ballast::hugging_face {

namespace {

constexpr int64_t kMxfp4Block = 32;
constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

// A sign, four bits of exponent and three of fraction. It has no infinity, and one NaN.
float WidenE4m3(uint8_t byte) {
  const int exponent = byte >> 3 & 15;
  const auto fraction = static_cast<float>(byte & 7);
  if ((byte & 127) == 127) return kNotANumber;
  const float magnitude =
      exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return byte < 128 ? magnitude : -magnitude;
}

float WidenE2m1(int nibble) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return nibble < 8 ? kMagnitudes[nibble] : -kMagnitudes[nibble - 8];
}

// The header's parser checks the size of floating-point tensors alone.
bool HasAByteForEachElement(const SafetensorsFiles::Entry& entry) {
  double elements = 1;
  for (const int64_t size : entry.shape) elements *= static_cast<double>(size);
  return elements == static_cast<double>(entry.bytes);
}

}  // namespace

Quantization QuantizationOf(Config& config) {
  if (!config.Has("quantization_config")) return {};
  const auto says = [&config](const char* key, std::string_view value) {
    return config.Shown(absl::StrCat("quantization_config.", key)) ==
           absl::StrCat("\"", value, "\"");
  };
  if (says("quant_method", "mxfp4")) return {Quantization::Kind::kMxfp4};
  const bool is_compressed =
      says("quant_method", "compressed-tensors") && says("format", "float-quantized");
  if (!is_compressed && !says("quant_method", "fp8")) {
    config.Refuse("quantization_config",
                  "and of quantized weights Ballast reads only FP8 and MXFP4. "
                  "Use the model in one of those, or in bf16, fp16 or fp32.");
    return {};
  }
  const std::vector<int64_t> block = config.Integers(
      is_compressed ? "quantization_config.config_groups.group_0.weights.block_structure"
                    : "quantization_config.weight_block_size");
  if (block.size() != 2 || std::ranges::min(block) < 1) return {Quantization::Kind::kFp8};
  return {Quantization::Kind::kFp8, block[0], block[1]};
}

absl::StatusOr<WidenedTensor> WidenedTensor::Find(const SafetensorsFiles& files,
                                                  const std::string& name,
                                                  const Quantization& quantization) {
  WidenedTensor tensor;
  tensor.values_ = files.Find(name);
  if (tensor.values_ == nullptr) {
    if (quantization.kind == Quantization::Kind::kMxfp4)
      tensor.values_ = files.Find(name + "_blocks");
    if (tensor.values_ == nullptr) return absl::NotFoundError(name);
    ABSL_RETURN_IF_ERROR(tensor.CheckMxfp4(files, name));
    return tensor;
  }
  tensor.shape_ = tensor.values_->shape;
  if (tensor.values_->is_float()) return tensor;
  if (quantization.kind != Quantization::Kind::kFp8 || tensor.values_->dtype != "F8_E4M3") {
    return Refusal(files.PathOf(*tensor.values_),
                   absl::StrCat("holds ", name, " as ", Quoted(tensor.values_->dtype),
                                ". Use the model in BF16, F16 or F32."));
  }
  ABSL_RETURN_IF_ERROR(tensor.CheckFp8(files, name, quantization));
  return tensor;
}

absl::Status WidenedTensor::CheckFp8(const SafetensorsFiles& files, const std::string& name,
                                     const Quantization& quantization) {
  scales_ = files.Find(name + "_scale_inv");
  if (scales_ == nullptr) scales_ = files.Find(name + "_scale");
  if (scales_ != nullptr && scales_->is_float() && shape_.size() == 2 &&
      HasAByteForEachElement(*values_) && values_->bytes > 0) {
    std::vector<int64_t> blocks = scales_->shape;
    if (blocks.size() < 2) blocks.resize(2, 1);
    const bool is_named = quantization.block_rows > 0;
    // Without a named block, a scale is for a row or for the whole matrix.
    block_rows_ = is_named ? quantization.block_rows : blocks[0] == 1 ? shape_[0] : 1;
    block_columns_ = is_named ? quantization.block_columns : shape_[1];
    if (blocks == std::vector{layout::CeilDiv(shape_[0], block_rows_),
                              layout::CeilDiv(shape_[1], block_columns_)}) {
      return absl::OkStatus();
    }
  }
  return Refusal(files.PathOf(*values_),
                 absl::StrCat("holds ", name,
                              " in FP8, and not as a matrix with a scale for each "
                              "block. Download the model again, or use it in BF16."));
}

absl::Status WidenedTensor::CheckMxfp4(const SafetensorsFiles& files, const std::string& name) {
  scales_ = files.Find(name + "_scales");
  if (scales_ != nullptr && values_->dtype == "U8" && scales_->dtype == "U8" &&
      HasAByteForEachElement(*values_) && HasAByteForEachElement(*scales_) && scales_->bytes > 0 &&
      !scales_->shape.empty()) {
    shape_ = scales_->shape;
    shape_.push_back(kMxfp4Block / 2);
    const bool agrees = shape_ == values_->shape;
    shape_.pop_back();
    shape_.back() *= kMxfp4Block;
    if (agrees) return absl::OkStatus();
  }
  return Refusal(files.PathOf(*values_),
                 absl::StrCat("holds ", name,
                              " in MXFP4, and not as bytes with a scale for each 32 "
                              "values. Download the model again, or use it in BF16."));
}

absl::Status WidenedTensor::Read(SafetensorsFiles& files, int64_t first,
                                 std::span<float> values) const {
  if (scales_ == nullptr) return files.Read(*values_, first, values);
  if (values.empty()) return absl::OkStatus();
  return block_rows_ > 0 ? ReadFp8(files, first, values) : ReadMxfp4(files, first, values);
}

absl::Status WidenedTensor::ReadFp8(SafetensorsFiles& files, int64_t first,
                                    std::span<float> values) const {
  static const std::array<float, 256> table = [] {
    std::array<float, 256> all{};
    for (size_t byte = 0; byte < all.size(); ++byte)
      all[byte] = WidenE4m3(static_cast<uint8_t>(byte));
    return all;
  }();
  std::vector<uint8_t> bytes(values.size());
  ABSL_RETURN_IF_ERROR(files.ReadBytes(*values_, first, std::as_writable_bytes(std::span(bytes))));
  const int64_t columns = shape_[1];
  const int64_t across = layout::CeilDiv(columns, block_columns_);
  const int64_t top = first / columns / block_rows_;
  const int64_t bottom = (first + std::ssize(values) - 1) / columns / block_rows_;
  std::vector<float> scales((bottom - top + 1) * across);
  ABSL_RETURN_IF_ERROR(files.Read(*scales_, top * across, scales));
  for (int64_t i = 0; i < std::ssize(values);) {
    const int64_t row = (first + i) / columns;
    const int64_t column = (first + i) % columns;
    const float scale = scales[(row / block_rows_ - top) * across + column / block_columns_];
    const int64_t run = std::min(block_columns_ - column % block_columns_, columns - column);
    for (const int64_t end = std::min(i + run, std::ssize(values)); i < end; ++i)
      values[i] = table[bytes[i]] * scale;
  }
  return absl::OkStatus();
}

absl::Status WidenedTensor::ReadMxfp4(SafetensorsFiles& files, int64_t first,
                                      std::span<float> values) const {
  const int64_t first_block = first / kMxfp4Block;
  std::vector<uint8_t> scales(layout::CeilDiv(first + std::ssize(values), kMxfp4Block) -
                              first_block);
  std::vector<uint8_t> pairs(scales.size() * kMxfp4Block / 2);
  ABSL_RETURN_IF_ERROR(
      files.ReadBytes(*scales_, first_block, std::as_writable_bytes(std::span(scales))));
  ABSL_RETURN_IF_ERROR(files.ReadBytes(*values_, first_block * kMxfp4Block / 2,
                                       std::as_writable_bytes(std::span(pairs))));
  for (int64_t at = first % kMxfp4Block; float& value : values) {
    const int exponent = scales[at / kMxfp4Block];
    // A byte's low half comes first.
    const int nibble = pairs[at / 2] >> (at % 2 * 4) & 15;
    value = exponent == 255 ? kNotANumber : std::ldexp(WidenE2m1(nibble), exponent - 127);
    ++at;
  }
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
