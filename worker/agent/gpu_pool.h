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

  // The lowest free one; empty if none comes free within `patience`. After a wait in vain it does
  // not wait again until one has come back, so that a gang's starts do not add up their waits.
  std::optional<int> Take(absl::Duration patience) {
    const absl::MutexLock lock(mutex_);
    waited_in_vain_ = !mutex_.AwaitWithTimeout(absl::Condition(this, &GpuPool::HasFree),
                                               waited_in_vain_ ? absl::ZeroDuration() : patience);
    if (waited_in_vain_) return std::nullopt;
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
  bool waited_in_vain_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ballast::agent
