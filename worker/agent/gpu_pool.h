#pragma once

#include <optional>
#include <set>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace ballast::agent {

// The indices of a worker's GPUs that no trainer holds. Thread-safe.
class GpuPool {
 public:
  explicit GpuPool(int count) {
    for (int gpu = 0; gpu < count; ++gpu) free_.insert(gpu);
  }

  // Takes the lowest free index, or returns nothing if none is released within `timeout`. After one
  // timeout, calls fail at once until a GPU is free, so the ranks of a job do not each wait in
  // turn.
  std::optional<int> Take(absl::Duration timeout) {
    const absl::MutexLock lock(mutex_);
    timed_out_ = !mutex_.AwaitWithTimeout(absl::Condition(this, &GpuPool::HasFree),
                                          timed_out_ ? absl::ZeroDuration() : timeout);
    if (timed_out_) return std::nullopt;
    return free_.extract(free_.begin()).value();
  }

  void Release(int gpu) {
    const absl::MutexLock lock(mutex_);
    free_.insert(gpu);
  }

 private:
  bool HasFree() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !free_.empty(); }

  absl::Mutex mutex_;
  std::set<int> free_ ABSL_GUARDED_BY(mutex_);
  bool timed_out_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ballast::agent
