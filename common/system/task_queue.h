#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace ballast {

// Runs tasks one after another on a thread of its own, as a device's stream does.
// Once a task has thrown, all later ones fail with the same exception and do not run.
class TaskQueue {
 public:
  TaskQueue();

  std::future<void> Push(std::function<void()> task);

 private:
  struct Task {
    std::function<void()> run;
    std::promise<void> done;
  };

  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any pushed_;
  std::deque<Task> tasks_;  // Guarded by `mutex_`.
  std::jthread thread_;
};

}  // namespace ballast
