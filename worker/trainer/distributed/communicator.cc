#include "worker/trainer/distributed/communicator.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "layout/random_key.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/distributed/transport/gloo_backend.h"

namespace ballast::distributed {

Communicator::Communicator(const layout::RankGrid& grid, const Rendezvous& rendezvous, bool saves)
    : grid_(grid), device_(rendezvous.device), comm_stream_(device_, "gathers and reductions") {
  base::UseDevice(device_);
  const TransportFactory create_transports =
      grid.world > 1 ? RendezvousOverGloo(rendezvous, grid.rank) : nullptr;
  const auto new_group = [&](const std::string& kind, const std::vector<int>& members,
                             Payload payload = Payload::kTensors) -> ProcessGroup {
    const auto size = static_cast<int>(members.size());
    if (size == 1) return {};
    const auto index = static_cast<int>(std::ranges::find(members, grid.rank) - members.begin());
    return {index, size,
            create_transports(kind + "/" + std::to_string(members.front()), index, size, payload)};
  };
  world_ = new_group("world", grid.WorldGroup(), Payload::kHostValues);
  experts_ = new_group("experts", grid.ExpertGroup());
  if (saves) checkpoints_ = new_group("checkpoints", grid.WorldGroup(), Payload::kHostValues);
  if (grid.stages > 1) stage_ = new_group("stage", grid.StageGroup(), Payload::kHostValues);
  tensor_ = new_group("tensor", grid.TensorGroup());
  for (const layout::ReplicaGroup replica_group : layout::kReplicaGroups) {
    const bool unused = replica_group == layout::ReplicaGroup::kStage && grid.tensor_parallel == 1;
    replica_groups_[replica_group] =
        unused ? ProcessGroup()
               : new_group("replicas-" + std::to_string(static_cast<int>(replica_group)),
                           layout::RanksOf(replica_group, grid));
  }
  hosts_ = world_.AllGatherValues<uint64_t>({layout::RandomKey{}.With(rendezvous.host).value});
  if (grid.stages > 1) pipeline_ = ConnectStages(grid, device_, new_group);
}

std::vector<int> Communicator::ExpertHosts(int stage) const {
  const std::span members =
      std::span(hosts_).subspan(grid_.At(0).PipelinePeer(stage), grid_.expert_parallel);
  std::vector<int> hosts;
  for (const uint64_t host : members) {
    hosts.push_back(static_cast<int>(std::ranges::find(members, host) - members.begin()));
  }
  return hosts;
}

}  // namespace ballast::distributed
