#include "worker/trainer/checkpoint/upcycling.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "formats/checkpoint/slice_file.h"
#include "worker/trainer/kernels/random.h"

namespace ballast::checkpoint {

namespace {

// What a token's routing weights add up to. Where that is not fixed, it is the sum at equal logits.
double RoutingWeightSum(const ModelConfig& config) {
  using enum RouterConfig::Scores;
  const int top_k = config.shape.top_k;
  double sum = config.router.scores == kSigmoid && top_k == 1 ? 0.5 : 1;
  if (config.router.scores == kPreSoftmax) sum = static_cast<double>(top_k) / config.shape.experts;
  return sum * config.router.scaling_factor;
}

void Scale(std::span<float> values, double factor) {
  for (float& value : values) value = static_cast<float>(value * factor);
}

class Upcycler {
 public:
  Upcycler(Source dense, const ModelConfig& config, int granularity)
      : dense_(std::move(dense)), config_(config), granularity_(granularity) {}

  // Names are such as layers.3.router.weight and layers.3.experts.5.up.bias.
  absl::Status operator()(std::string_view kind, const std::string& name, int64_t first,
                          std::span<float> values) const {
    const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
    const std::string_view module = parts.size() > 2 ? parts[2] : "";
    if (int expert = 0; module == "experts" && absl::SimpleAtoi(parts[3], &expert)) {
      return ReadExpert(absl::StrCat("layers.", parts[1], ".mlp.", parts[4], ".", parts[5]),
                        expert % granularity_, first, values);
    }
    if (module != "router" && !module.starts_with("shared_expert"))
      return dense_.read(kind, name, first, values);
    if (parts.back() != "weight" || parts[3] == "down") {
      std::ranges::fill(values, 0);
    } else {
      Draw(name, module == "router" ? granularity_ : 1, first, values);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadExpert(const std::string& name, int64_t part, int64_t first,
                          std::span<float> values) const {
    const int64_t width = config_.shape.expert_ffn;
    if (name.ends_with("down.weight")) {
      ABSL_RETURN_IF_ERROR(ReadColumns(name, part * width, first, values));
      Scale(values, granularity_ / RoutingWeightSum(config_));
      return absl::OkStatus();
    }
    if (name.ends_with("down.bias")) {
      ABSL_RETURN_IF_ERROR(dense_.read(kMasters, name, first, values));
      Scale(values, 1 / RoutingWeightSum(config_));
      return absl::OkStatus();
    }
    const int64_t row = name.ends_with("weight") ? config_.shape.hidden : 1;
    return dense_.read(kMasters, name, part * width * row + first, values);
  }

  // Reads from the matrix that is an expert's width of the dense one's columns.
  absl::Status ReadColumns(const std::string& name, int64_t first_column, int64_t first,
                           std::span<float> values) const {
    if (granularity_ == 1) return dense_.read(kMasters, name, first, values);
    const int64_t width = config_.shape.expert_ffn;
    return ForEachRow(width, first, values, [&](int64_t row, int64_t column, std::span<float> run) {
      return dense_.read(kMasters, name, row * width * granularity_ + first_column + column, run);
    });
  }

  // Each `repeats` adjacent rows are equal.
  void Draw(const std::string& name, int64_t repeats, int64_t first,
            std::span<float> values) const {
    const int64_t hidden = config_.shape.hidden;
    ForEachRow(hidden, first, values, [&](int64_t row, int64_t column, std::span<float> run) {
      kernels::FillNormal(config_.Key("weights").With(name), row / repeats * hidden + column,
                          config_.init_std,
                          at::from_blob(run.data(), {std::ssize(run)}, at::kFloat));
      return absl::OkStatus();
    }).IgnoreError();
  }

  // Cuts a matrix's elements from `first` on at the ends of its rows.
  template <typename Visit>
  static absl::Status ForEachRow(int64_t columns, int64_t first, std::span<float> values,
                                 const Visit& visit) {
    while (!values.empty()) {
      const int64_t count = std::min(columns - first % columns, std::ssize(values));
      ABSL_RETURN_IF_ERROR(visit(first / columns, first % columns, values.first(count)));
      first += count;
      values = values.subspan(count);
    }
    return absl::OkStatus();
  }

  Source dense_;
  const ModelConfig& config_;
  int granularity_;
};

}  // namespace

Source Upcycled(Source dense, const ModelConfig& config, int granularity) {
  return {.read = Upcycler(std::move(dense), config, granularity)};
}

}  // namespace ballast::checkpoint
