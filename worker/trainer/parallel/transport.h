#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <stdexcept>

namespace ballast::parallel {

// Another rank died, stalled or never came. That rank's own report names the cause.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A contiguous tensor on its way to or from a group's member.
struct Transfer {
  int peer = 0;
  at::Tensor tensor;
};

// What a group needs of a c10d back end. Both calls block, and throw PeerError.
class Transport {
 public:
  virtual ~Transport() = default;

  // The n-th send to a peer meets that peer's n-th receive from here. None is empty or local.
  virtual void Exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) = 0;

  // In an order of the back end's choosing, which is exact for integers alone.
  virtual void SumIntegers(const at::Tensor& values) = 0;
};

}  // namespace ballast::parallel
