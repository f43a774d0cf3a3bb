#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/hugging_face/config.h"
#include "formats/hugging_face/safetensors_files.h"

namespace ballast::hugging_face {

// What a config's quantization_config says. Quantized weights are widened to fp32 as they are read.
struct Quantization {
  enum class Kind { kNone, kFp8, kMxfp4 };

  Kind kind = Kind::kNone;
  // The block of an FP8 matrix that shares a scale, or zeros if the scales' shape alone says so.
  int64_t block_rows = 0;
  int64_t block_columns = 0;
};

// It refuses any other method in `config`.
Quantization QuantizationOf(Config& config);

// A stored tensor in any of the forms that can be read as fp32:
//
//   plain   F32, F16 or BF16
//   FP8     an F8_E4M3 matrix, times NAME_scale_inv or NAME_scale, which has a value for each block
//   MXFP4   NAME_blocks, with two E2M1 values in a byte, times the powers of two in NAME_scales
class WidenedTensor {
 public:
  using Entry = SafetensorsFiles::Entry;

  // It gives NotFound if the files have no such tensor.
  static absl::StatusOr<WidenedTensor> Find(const SafetensorsFiles& files, const std::string& name,
                                            const Quantization& quantization);

  const Entry& values() const { return *values_; }
  const Entry* scales() const { return scales_; }  // It is null for a plain one.
  const std::vector<int64_t>& shape() const { return shape_; }
  bool is_exact_in_bf16() const { return values_->dtype == "BF16" || values_->dtype == "U8"; }

  // The elements must be within the shape.
  absl::Status Read(SafetensorsFiles& files, int64_t first, std::span<float> values) const;

 private:
  absl::Status CheckFp8(const SafetensorsFiles& files, const std::string& name,
                        const Quantization& quantization);
  absl::Status CheckMxfp4(const SafetensorsFiles& files, const std::string& name);
  absl::Status ReadFp8(SafetensorsFiles& files, int64_t first, std::span<float> values) const;
  absl::Status ReadMxfp4(SafetensorsFiles& files, int64_t first, std::span<float> values) const;

  const Entry* values_ = nullptr;
  const Entry* scales_ = nullptr;
  std::vector<int64_t> shape_;
  int64_t block_rows_ = 0;
  int64_t block_columns_ = 0;
};

}  // namespace ballast::hugging_face
