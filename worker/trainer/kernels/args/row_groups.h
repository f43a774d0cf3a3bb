#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "layout/range.h"

namespace ballast::kernels {

// Adjacent groups of a matrix's rows, such as each expert's tokens. A group may be empty, and rows
// may follow the last group.
class RowGroups {
 public:
  RowGroups() = default;
  // `ends` is int32 [groups], on the rows' device. Give `host_ends` if the host has the same
  // values.
  explicit RowGroups(at::Tensor ends, std::vector<int64_t> host_ends = {})
      : ends_(std::move(ends)), host_ends_(std::move(host_ends)) {}

  const at::Tensor& ends() const { return ends_; }
  int64_t size() const { return ends_.numel(); }

  // Returns a group's rows. The first call waits for the device, unless `host_ends` was given.
  layout::Range operator[](int64_t group) const;

 private:
  at::Tensor ends_;
  mutable std::vector<int64_t> host_ends_;
};

// Gives each (token, choice) pair a row of its own, in the group that the pair names.
struct Permutation {
  at::Tensor row_of;  // int64 [tokens, choices]. It is -1 for a pair that is in no group.
  RowGroups groups;
};

}  // namespace ballast::kernels
