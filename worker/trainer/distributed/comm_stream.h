#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>
#include <future>
#include <optional>
#include <string_view>
#include <utility>

#include "common/system/task_queue.h"

namespace ballast::distributed {

// The handle of an asynchronous task on a `CommStream`, like c10d's Work. A default-constructed one
// is empty, and converts to false.
class Work {
 public:
  Work() = default;
  explicit Work(std::future<void> done) : on_thread_(std::move(done)) {}
  explicit Work(c10::Event done) : on_stream_(std::move(done)) {}

  explicit operator bool() const { return on_thread_.valid() || on_stream_.has_value(); }

  // Orders the caller's later computation after the task, and rethrows the task's exception. The
  // handle is empty afterwards.
  void Wait();

 private:
  std::future<void> on_thread_;
  std::optional<c10::Event> on_stream_;
};

// Runs communication tasks in order, overlapped with computation. Each task starts after all the
// computation that was issued before it was pushed.
//
// On a GPU the tasks run on a separate CUDA stream. Gloo's calls block, so with Gloo they run on a
// separate thread. NCCL's calls do not block, and are issued from the caller's thread, because
// ranks that launch them in different orders can deadlock.
class CommStream {
 public:
  // `track` is its name in a profiler trace, and must outlive this object.
  CommStream(c10::Device device, std::string_view track);

  Work Push(std::function<void()> task);

 private:
  std::string_view track_;
  std::optional<c10::Stream> stream_;
  std::optional<TaskQueue> thread_;
};

}  // namespace ballast::distributed
