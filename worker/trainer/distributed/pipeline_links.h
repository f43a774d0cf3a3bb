#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "layout/pipeline.h"
#include "layout/rank_grid.h"
#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// Activations go forward, to the next pipeline stage, and gradients go backward.
enum class Direction { kForward, kBackward };

// A stage's point-to-point communication with its two neighbours, as in Megatron's
// `p2p_communication`. The stages form a ring, as a virtual pipeline needs.
class PipelineLinks {
 public:
  virtual ~PipelineLinks() = default;

  // Call it before each pass of the schedule. It fills `incoming`, unless that is undefined, with
  // the next tensor that travels in the pass's direction.
  virtual void BeginPass(Direction direction, layout::PipelineTime time,
                         const at::Tensor& incoming) = 0;
  // Sends that pass's result. It returns at once, and keeps the tensor alive until it has been
  // sent.
  virtual void Send(Direction direction, at::Tensor tensor) = 0;
  // Waits until at most `keep` sends in each direction are outstanding.
  virtual void WaitForSends(size_t keep) = 0;

  // The time spent in `BeginPass` and `WaitForSends`.
  const base::DeviceTimer& waited() const { return waited_; }

 protected:
  base::DeviceTimer waited_;
};

// Forms a process group of a kind, with the given global ranks.
using NewGroup =
    std::function<ProcessGroup(const std::string& kind, const std::vector<int>& members)>;

// Blocks until both neighbours have called it too. The grid must have several stages.
std::unique_ptr<PipelineLinks> ConnectStages(const layout::RankGrid& grid, at::Device device,
                                             const NewGroup& new_group);

}  // namespace ballast::distributed
