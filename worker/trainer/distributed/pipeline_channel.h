#pragma once

#include <deque>

#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// One direction of a pipeline at one rank: from one neighbouring stage, and on to the other.
// Tensors arrive in the order in which they were sent. A send does not wait for its receiver, so no
// order of the stages' operations can lock them up.
class PipelineChannel {
 public:
  // Each is a group of this rank and that neighbour.
  PipelineChannel(ProcessGroup from, ProcessGroup to, const Rendezvous& rendezvous,
                  std::string_view track)
      : from_(std::move(from)), to_(std::move(to)), sender_(rendezvous, track) {}

  void Receive(const at::Tensor& tensor);
  // Holds the tensor until the neighbour has it.
  void Send(at::Tensor tensor);
  // Returns once no more than so many sends are under way.
  void Drain(size_t keep = 0);

  // In all calls so far.
  double waited_seconds() const { return from_.waited_seconds() + drain_seconds_; }

 private:
  ProcessGroup from_;
  ProcessGroup to_;
  double drain_seconds_ = 0;
  std::deque<Work> sends_;
  CommStream sender_;
};

}  // namespace ballast::distributed
