#include "common/system/task_queue.h"

#include <exception>
#include <utility>

namespace ballast {

TaskQueue::TaskQueue() : thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

std::future<void> TaskQueue::Push(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back({.run = std::move(task)});
  pushed_.notify_one();
  return tasks_.back().done.get_future();
}

void TaskQueue::Serve(const std::stop_token& stop) {
  std::exception_ptr failure;
  for (;;) {
    std::unique_lock lock(mutex_);
    pushed_.wait(lock, stop, [this] { return !tasks_.empty(); });
    if (stop.stop_requested()) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    try {
      if (!failure) task.run();
    } catch (...) {
      failure = std::current_exception();
    }
    failure ? task.done.set_exception(failure) : task.done.set_value();
  }
}

}  // namespace ballast
