#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ballast::data {

// Which of several sources gives each sample, by Megatron's rule: sample n comes from the source
// with the largest `weight * max(n, 1) - taken`, the first on ties.
//
// With weights that are multiples of 1 / P, every source has given exactly its share after P
// samples, so the order repeats and a table of two periods answers for any n. Weights that need a P
// above `kMaxPeriod` are rounded to multiples of 1 / kMaxPeriod, but never to 0.
class Blend {
 public:
  static constexpr int64_t kMaxPeriod = 100'000;

  struct Draw {
    int32_t source = 0;
    int64_t sample = 0;  // The index of the sample within that source.
  };

  // The weights are above 0, in any scale, and fewer than `kMaxPeriod`.
  explicit Blend(std::span<const double> weights);

  Draw At(int64_t n) const;
  int64_t ResidentBytes() const { return draws_.size() > 2 ? sizeof(Draw) * draws_.size() : 0; }

 private:
  std::vector<int64_t> shares_;  // How many samples each source gives in a period.
  // The first two periods. Only the second repeats, because the rule treats n = 0 specially.
  std::vector<Draw> draws_;
};

}  // namespace ballast::data
