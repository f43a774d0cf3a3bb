#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string_view>

#include "common/system/task_queue.h"
#include "worker/trainer/distributed/transport/rendezvous.h"

namespace ballast::distributed {

// A task that `CommStream` has taken on. A default one stands for none.
class Work {
 public:
  Work() = default;
  Work(std::future<void> queued, std::shared_ptr<c10::Event> done)
      : queued_(std::move(queued)), done_(std::move(done)) {}

  explicit operator bool() const { return queued_.valid(); }

  // What the caller computes next comes after the task. It throws what that threw, and leaves none.
  void Wait();

 private:
  std::future<void> queued_;
  std::shared_ptr<c10::Event> done_;  // Null on the CPU.
};

// Communication that goes on beside the computing, one task after another. Each comes after all
// that was computed before it was pushed.
//
// On a device it has a stream of its own. Where calls block it has a thread of its own. NCCL's do
// not, and must all come from one thread: ranks that start them in different orders can lock up.
class CommStream {
 public:
  // `track` names it in a timeline.
  CommStream(const Rendezvous& rendezvous, std::string_view track);

  Work Push(std::function<void()> task);

 private:
  std::optional<c10::Stream> stream_;
  std::optional<TaskQueue> thread_;
};

}  // namespace ballast::distributed
