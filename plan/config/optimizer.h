#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "layout/random_key.h"
#include "layout/state_format.h"

namespace ballast {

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
     .is_signed = false},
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

// The size of all the arrays that a job keeps for so many elements, which are whole blocks. The
// master weights are not included.
constexpr int64_t StateArrayBytes(const OptimizerConfig& config, int64_t elements) {
  int64_t bytes = 0;
  for (const StateArray& array : kStateArrays) {
    if (const auto format = array.format(config)) bytes += layout::StateBytes(*format, elements);
  }
  return bytes;
}

}  // namespace ballast
