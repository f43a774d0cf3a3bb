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

Communicator::Communicator(const layout::RankGrid& grid, const Rendezvous& rendezvous,
                           GroupNeeds needs)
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
  const auto new_tree = [&](const std::string& kind, int first, int size) {
    return TreeGroup(grid.rank - first, size, [&](int parent, int child) {
      return new_group(kind + "-" + std::to_string(first + child), {first + parent, first + child},
                       Payload::kHostValues);
    });
  };
  world_ = new_tree("world", 0, grid.world);
  if (needs.checkpoints) checkpoints_ = new_tree("checkpoints", 0, grid.world);
  if (grid.stages > 1)
    stage_ = new_tree("stage", grid.rank - grid.index_in_stage(), grid.stage_ranks());
  experts_ = new_group("experts", grid.ExpertGroup(), Payload::kBoth);
  tensor_ = new_group("tensor", grid.TensorGroup());
  context_ = new_group("context", grid.ContextGroup());
  for (const layout::ReplicaGroup replica_group : layout::kReplicaGroups) {
    using enum layout::ReplicaGroup;
    const bool unused = (replica_group == kStage && grid.tensor_parallel == 1) ||
                        (replica_group == kExpert && !needs.experts) ||
                        (replica_group == kEmbedding && !needs.tied_embedding);
    replica_groups_[replica_group] =
        unused ? ProcessGroup()
               : new_group("replicas-" + std::to_string(static_cast<int>(replica_group)),
                           layout::RanksOf(replica_group, grid));
  }
  if (grid.stages > 1) pipeline_ = ConnectStages(grid, device_, new_group);
  // This comes last, as a barrier: rank 0's store must last until all groups have formed.
  hosts_ = world_.AllGatherValues<uint64_t>({layout::RandomKey{}.With(rendezvous.host).value});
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
