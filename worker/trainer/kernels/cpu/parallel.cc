#include "worker/trainer/kernels/cpu/parallel.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <functional>

namespace ballast::kernels::cpu {
namespace {

// Less work than this takes about as long as waking another thread.
constexpr int64_t kElementsPerThread = 16384;

}  // namespace

void ForEachTask(int64_t count, int64_t threads, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, std::min(count, threads), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t task = next++; task < count; task = next++) body(task);
  });
}

void ParallelRanges(int64_t count, int64_t elements_each,
                    const std::function<void(int64_t, int64_t)>& body) {
  const int64_t grain = kElementsPerThread / std::max<int64_t>(elements_each, 1);
  at::parallel_for(0, count, std::max<int64_t>(grain, 1), body);
}

}  // namespace ballast::kernels::cpu
