#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "layout/random_key.h"
#include "layout/state_format.h"

namespace ballast {

// Muon, for the matrices of the transformer layers. Its momentum is the array `exp_avg`.
struct MuonConfig {
  enum class Coefficients { kQuintic, kSimple };
  // The factor on the update of an [out, in] matrix is the square root of one of these.
  enum class Scale {
    kSpectral,      // max(out, in)
    kUnitRmsNorm,   // out / in
    kShapeScaling,  // max(1, out / in)
  };

  double momentum = 0.9;
  bool nesterov = false;
  int iterations = 5;
  Coefficients coefficients = Coefficients::kQuintic;
  Scale scale = Scale::kSpectral;
  double extra_scale = 1;
  bool iterates_in_bf16 = true;
  bool splits_qkv = true;
};

struct OptimizerConfig {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  double clip_norm = 1;  // 0 does not clip.
  // With bf16 weights, each fp32 master weight is stored as the weight and a residual of 16 more
  // bits, as with Transformer Engine's `store_param_remainders`.
  bool residual_masters = false;
  layout::StateFormat first_moment = layout::StateFormat::kFp32;
  layout::StateFormat second_moment = layout::StateFormat::kFp32;
  layout::RandomKey rounding_key;   // It seeds the stochastic rounding of bf16 and fp8 moments.
  std::optional<double> ema_decay;  // If it is set, an EMA of the master weights is kept.
  std::optional<MuonConfig> muon;   // It needs `layout::LayoutOptions::muon`.
  int offloaded_parts = 16;         // Offloaded state passes through the GPU in so many parts.
};

// One array of optimizer state, with an element for each master weight that a rank updates.
struct StateArray {
  using Format = std::optional<layout::StateFormat>;

  std::string_view name;  // Checkpoints store it under this name.
  // How a job stores it, or nothing if that job does not keep it.
  Format (*format)(const OptimizerConfig&) = nullptr;
  bool is_signed = true;
  // If it is set, the array is an fp32 version of the model, such as the EMA, which starts as the
  // master weights and is saved beside them. Any other array starts at 0.
  bool holds_weights = false;
  bool is_adams_alone = false;  // A segment in which Muon updates every tensor lacks it.

  Format FormatIn(const layout::Segment& segment, const OptimizerConfig& config) const {
    return is_adams_alone && segment.is_all_muon ? std::nullopt : format(config);
  }
};

inline constexpr std::string_view kExpAvg = "exp_avg";
inline constexpr std::string_view kExpAvgSq = "exp_avg_sq";
inline constexpr std::string_view kEma = "ema";

// The optimizer's state, apart from the master weights. Allocation, checkpoints, expert migration,
// the digests (layout/digest.h) and the memory estimate all walk this list.
inline constexpr StateArray kStateArrays[] = {
    {.name = kExpAvg,
     .format = [](const OptimizerConfig& c) { return StateArray::Format(c.first_moment); }},
    {.name = kExpAvgSq,
     .format = [](const OptimizerConfig& c) { return StateArray::Format(c.second_moment); },
     .is_signed = false,
     .is_adams_alone = true},
    {.name = kEma,
     .format =
         [](const OptimizerConfig& c) {
           return c.ema_decay ? StateArray::Format(layout::StateFormat::kFp32) : std::nullopt;
         },
     .holds_weights = true},
};

// Null if no array has that name.
constexpr const StateArray* FindStateArray(std::string_view name) {
  for (const StateArray& array : kStateArrays) {
    if (array.name == name) return &array;
  }
  return nullptr;
}

// The size of all the arrays that a job keeps for so many of a segment's elements, which are whole
// blocks. The master weights are not included.
inline int64_t StateArrayBytes(const OptimizerConfig& config, const layout::Segment& segment,
                               int64_t elements) {
  int64_t bytes = 0;
  for (const StateArray& array : kStateArrays) {
    if (const auto format = array.FormatIn(segment, config))
      bytes += layout::StateBytes(*format, elements);
  }
  return bytes;
}

}  // namespace ballast
