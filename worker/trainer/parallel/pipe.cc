#include "worker/trainer/parallel/pipe.h"

#include <utility>

#include "worker/trainer/stopwatch.h"

namespace ballast::parallel {

void Pipe::Receive(const at::Tensor& tensor) { from_.Exchange({}, {{1 - from_.index(), tensor}}); }

void Pipe::Send(at::Tensor tensor) {
  sends_.push_back(sender_.Push([this, tensor = std::move(tensor)]() mutable {
    to_.Exchange({{1 - to_.index(), std::exchange(tensor, {})}}, {});
  }));
}

void Pipe::Drain(size_t keep) {
  const Stopwatch waiting;
  for (; sends_.size() > keep; sends_.pop_front()) sends_.front().Wait();
  drain_seconds_ += waiting.Seconds();
}

}  // namespace ballast::parallel
