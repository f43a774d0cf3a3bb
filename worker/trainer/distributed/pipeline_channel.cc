#include "worker/trainer/distributed/pipeline_channel.h"

#include <utility>

#include "common/system/stopwatch.h"

namespace ballast::distributed {

void PipelineChannel::Receive(const at::Tensor& tensor) {
  from_.BatchSendRecv({}, {{1 - from_.index(), tensor}});
}

void PipelineChannel::Send(at::Tensor tensor) {
  sends_.push_back(sender_.Push([this, tensor = std::move(tensor)]() mutable {
    to_.BatchSendRecv({{1 - to_.index(), std::exchange(tensor, {})}}, {});
  }));
}

void PipelineChannel::WaitForSends(size_t keep) {
  const Stopwatch waiting;
  for (; sends_.size() > keep; sends_.pop_front()) sends_.front().Wait();
  drain_seconds_ += waiting.Seconds();
}

}  // namespace ballast::distributed
