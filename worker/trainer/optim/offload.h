#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/kernels/args/adamw.h"

namespace ballast::optim {

// Streams offloaded optimizer state through an update on the GPU, in parts. While one part is
// updated, the next arrives and the last leaves, each on a stream of its own.
class OffloadStream {
 public:
  using Update = std::function<void(std::span<const kernels::AdamWTensors>)>;

  // `part_elements` is a whole number of blocks.
  OffloadStream(at::Device device, int64_t part_elements);

  // Has `update` see each element of `shards` once, with all its tensors on the device. The last
  // parts leave during whatever is computed next, so no tensor may be in two calls before `Finish`.
  void Run(std::span<const kernels::AdamWTensors> shards, const Update& update);
  // Blocks the host until all the state is back.
  void Finish();

 private:
  struct Part {
    std::vector<kernels::AdamWTensors> shards;
    std::vector<std::pair<at::Tensor, at::Tensor>> host_and_device;
    distributed::Work copying;
  };

  std::vector<Part> CutIntoParts(std::span<const kernels::AdamWTensors> shards) const;
  void Upload(Part& part);
  // Frees the oldest parts that have been updated, until `keep` are left.
  void WaitForDownloads(size_t keep);

  at::Device device_;
  int64_t part_elements_;
  distributed::CommStream uploads_;
  distributed::CommStream downloads_;
  std::deque<Part> leaving_;
};

}  // namespace ballast::optim
