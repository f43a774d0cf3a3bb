#pragma once

#include <deque>

#include "worker/trainer/parallel/group.h"
#include "worker/trainer/parallel/side_work.h"

namespace ballast::parallel {

// One direction of a pipeline at one rank: from one neighbouring stage, and on to the other.
// Tensors arrive in the order in which they were sent. A send does not wait for its receiver, so no
// order of the stages' operations can lock them up.
class Pipe {
 public:
  // Each is a group of this rank and that neighbour.
  Pipe(Group from, Group to, const Meeting& meeting, std::string_view track)
      : from_(std::move(from)), to_(std::move(to)), sender_(meeting, track) {}

  void Receive(const at::Tensor& tensor);
  // Holds the tensor until the neighbour has it.
  void Send(at::Tensor tensor);
  // Returns once no more than so many sends are under way.
  void Drain(size_t keep = 0);

  // In all calls so far.
  double waited_seconds() const { return from_.waited_seconds() + drain_seconds_; }

 private:
  Group from_;
  Group to_;
  double drain_seconds_ = 0;
  std::deque<Pending> sends_;
  SideWork sender_;
};

}  // namespace ballast::parallel
