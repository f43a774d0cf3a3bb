#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "common/system/task_queue.h"
#include "worker/trainer/distributed/transport/rendezvous.h"

namespace ballast::distributed {

// The handle of an asynchronous task on a `CommStream`, like c10d's Work. A default-constructed one
// is empty, and converts to false.
class Work {
 public:
  Work() = default;
  Work(std::future<void> queued, std::shared_ptr<c10::Event> done)
      : queued_(std::move(queued)), done_(std::move(done)) {}

  explicit operator bool() const { return queued_.valid(); }

  // Orders the caller's later computation after the task, and rethrows the task's exception. The
  // handle is empty afterwards.
  void Wait();

 private:
  std::future<void> queued_;
  std::shared_ptr<c10::Event> done_;  // It is null on the CPU.
};

// Runs communication tasks in order, overlapped with computation. Each task starts after all the
// computation that was issued before it was pushed.
//
// On a GPU the tasks run on a separate CUDA stream. Gloo's calls block, so with Gloo they run on a
// separate thread. NCCL's calls do not block, and are issued from the caller's thread, because
// ranks that launch them in different orders can deadlock.
class CommStream {
 public:
  // `track` is the thread's name in a profiler trace, and must outlive this object.
  CommStream(const Rendezvous& rendezvous, std::string_view track);

  Work Push(std::function<void()> task);

 private:
  std::optional<c10::Stream> stream_;
  std::optional<TaskQueue> thread_;
};

}  // namespace ballast::distributed
