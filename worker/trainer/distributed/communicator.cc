#include "worker/trainer/distributed/communicator.h"

#include <algorithm>
#include <string>
#include <vector>

#include "layout/random_key.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/distributed/transport/gloo_backend.h"

namespace ballast::distributed {

Communicator::Communicator(const layout::RankGrid& grid, const Rendezvous& rendezvous, bool saves)
    : grid_(grid), device_(rendezvous.device), comm_stream_(rendezvous, "gathers and reductions") {
  base::UseDevice(device_);
  const TransportFactory open =
      grid.world > 1 ? RendezvousOverGloo(rendezvous, grid.rank) : nullptr;
  const auto form = [&](const std::string& kind, const std::vector<int>& members,
                        Carries carries = Carries::kTensors) -> ProcessGroup {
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
  for (const layout::ReplicaGroup replica_group : layout::kReplicaGroups) {
    const bool unused = replica_group == layout::ReplicaGroup::kStage && grid.tensor_parallel == 1;
    replicas_[replica_group] =
        unused ? ProcessGroup()
               : form("replicas-" + std::to_string(static_cast<int>(replica_group)),
                      layout::RanksOf(replica_group, grid));
  }
  hosts_ = world_.AllGatherValues<uint64_t>({layout::RandomKey{}.With(rendezvous.host).value});
  if (grid.stages == 1) return;

  // A link joins a stage to the next. Forming one blocks, so all ranks form theirs in rising order.
  const int before = (grid.stage() + grid.stages - 1) % grid.stages;
  const auto links = [&](const std::string& kind) {
    std::map<int, ProcessGroup> by_stage;
    for (const int stage : {std::min(before, grid.stage()), std::max(before, grid.stage())}) {
      by_stage[stage] = form(kind, {grid.PeerIn(stage), grid.PeerIn((stage + 1) % grid.stages)});
    }
    return by_stage;
  };
  std::map<int, ProcessGroup> onward = links("activations");
  std::map<int, ProcessGroup> back = links("gradients");
  activations_.emplace(std::move(onward[before]), std::move(onward[grid.stage()]), rendezvous,
                       "activations out");
  gradients_.emplace(std::move(back[grid.stage()]), std::move(back[before]), rendezvous,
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

}  // namespace ballast::distributed
