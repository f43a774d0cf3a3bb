#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace ballast {

// Runs tasks in order on a thread of its own. Tasks that have not started when it is destroyed are
// dropped. Once a task has thrown, all later ones fail with the same exception and do not run.
class TaskQueue {
 public:
  TaskQueue();

  // The future is ready once the task has run, and holds its exception if it threw. Thread-safe.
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
