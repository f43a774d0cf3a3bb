#include "worker/trainer/parallel/communicator.h"

#include <algorithm>
#include <string>
#include <vector>

#include "layout/random_key.h"
#include "worker/trainer/kernels/device.h"
#include "worker/trainer/parallel/gloo_backend.h"

namespace ballast::parallel {

Communicator::Communicator(const layout::RankGrid& grid, const Meeting& meeting, bool saves)
    : grid_(grid), device_(meeting.device), background_(meeting, "gathers and reductions") {
  kernels::UseDevice(device_);
  const TransportFactory open = grid.world > 1 ? MeetOverGloo(meeting, grid.rank) : nullptr;
  const auto form = [&](const std::string& kind, const std::vector<int>& members,
                        Carries carries = Carries::kTensors) -> Group {
    const auto size = static_cast<int>(members.size());
    if (size == 1) return {};
    const auto index = static_cast<int>(std::ranges::find(members, grid.rank) - members.begin());
    return {index, size, open(kind + "/" + std::to_string(members.front()), index, size, carries)};
  };
  world_ = form("world", grid.WorldGroup(), Carries::kNumbers);
  experts_ = form("experts", grid.ExpertGroup());
  if (saves) checkpoints_ = form("checkpoints", grid.WorldGroup(), Carries::kNumbers);
  if (grid.stages > 1) stage_ = form("stage", grid.StageGroup(), Carries::kNumbers);
  tensor_ = form("tensor", grid.TensorGroup());
  for (const layout::Buffer buffer : layout::kBuffers) {
    const bool unused = buffer == layout::Buffer::kWholeStage && grid.tensor_parallel == 1;
    replicas_[buffer] = unused ? Group()
                               : form("replicas-" + std::to_string(static_cast<int>(buffer)),
                                      layout::HoldersOf(buffer, grid));
  }
  hosts_ = world_.Collect<uint64_t>({layout::RandomKey{}.With(meeting.host).value});
  if (grid.stages == 1) return;

  // A link joins a stage to the next. Forming one blocks, so all ranks form theirs in rising order.
  const int before = (grid.stage() + grid.stages - 1) % grid.stages;
  const auto links = [&](const std::string& kind) {
    std::map<int, Group> by_stage;
    for (const int stage : {std::min(before, grid.stage()), std::max(before, grid.stage())}) {
      by_stage[stage] = form(kind, {grid.PeerIn(stage), grid.PeerIn((stage + 1) % grid.stages)});
    }
    return by_stage;
  };
  std::map<int, Group> onward = links("activations");
  std::map<int, Group> back = links("gradients");
  activations_.emplace(std::move(onward[before]), std::move(onward[grid.stage()]), meeting,
                       "activations out");
  gradients_.emplace(std::move(back[grid.stage()]), std::move(back[before]), meeting,
                     "gradients out");
}

std::vector<int> Communicator::ExpertHosts(int stage) const {
  const std::span members =
      std::span(hosts_).subspan(grid_.At(0).PeerIn(stage), grid_.expert_parallel);
  std::vector<int> hosts;
  for (const uint64_t host : members) {
    hosts.push_back(static_cast<int>(std::ranges::find(members, host) - members.begin()));
  }
  return hosts;
}

}  // namespace ballast::parallel
