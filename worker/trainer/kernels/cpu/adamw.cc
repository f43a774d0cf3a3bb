#include <ATen/Parallel.h>

#include <algorithm>
#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/adamw.h"

namespace ballast::kernels::cpu {

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step) {
  constexpr int64_t kElementsPerTask = 1024 * layout::kBlockElements;
  struct Task {
    const AdamWTensors* tensors;
    layout::Range range;
  };
  std::vector<Task> tasks;
  for (const AdamWTensors& own : tensors) {
    const int64_t count = own.gradient.numel();
    for (int64_t begin = 0; begin < count; begin += kElementsPerTask) {
      tasks.push_back({&own, {begin, std::min(begin + kElementsPerTask, count)}});
    }
  }
  ForEachTask(std::ssize(tasks), at::get_num_threads(), [&](int64_t index) {
    const auto& [own, range] = tasks[index];
    simd::AdamW(ArraysOf(*own), ConstantsOf(*own, step), range.begin, range.end);
    progress::Note();
  });
}

}  // namespace ballast::kernels::cpu
