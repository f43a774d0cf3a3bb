#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <string_view>
#include <utility>

#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/transport/rendezvous.h"

namespace ballast::distributed {

// Point-to-point communication in one direction of the pipeline, as in Megatron's
// `p2p_communication`: a rank receives from one neighbouring stage and sends to the other. Tensors
// arrive in the order in which they were sent. Sends are asynchronous, so no schedule can deadlock
// on them.
class PipelineChannel {
 public:
  // `from` and `to` are each a group of two: this rank and that neighbour.
  PipelineChannel(ProcessGroup from, ProcessGroup to, const Rendezvous& rendezvous,
                  std::string_view track)
      : from_(std::move(from)), to_(std::move(to)), sender_(rendezvous, track) {}

  // Fills `tensor` with the next one that the neighbour sends.
  void Receive(const at::Tensor& tensor);
  // Returns at once, and keeps the tensor alive until it has been sent.
  void Send(at::Tensor tensor);
  // Waits until at most `keep` sends are in flight.
  void WaitForSends(size_t keep = 0);

  // The total time spent in `Receive` and `WaitForSends`.
  double waited_seconds() const { return from_.waited_seconds() + drain_seconds_; }

 private:
  ProcessGroup from_;
  ProcessGroup to_;
  double drain_seconds_ = 0;
  std::deque<Work> sends_;
  CommStream sender_;
};

}  // namespace ballast::distributed
