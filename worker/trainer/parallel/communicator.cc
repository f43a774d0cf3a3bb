#include "worker/trainer/parallel/communicator.h"

#include <algorithm>
#include <string>
#include <vector>

#include "layout/random_key.h"

namespace ballast::parallel {

Communicator::Communicator(const layout::RankGrid& grid, const Meeting& meeting, bool saves)
    : grid_(grid) {
  if (grid.world == 1) return;
  const TransportFactory open = MeetOverGloo(meeting, grid.rank);
  const auto form = [&](const std::string& kind, const std::vector<int>& members) -> Group {
    const auto size = static_cast<int>(members.size());
    if (size == 1) return {};
    const auto index = static_cast<int>(std::ranges::find(members, grid.rank) - members.begin());
    return {index, size, open(kind + "/" + std::to_string(members.front()), index, size)};
  };
  world_ = form("world", grid.WorldGroup());
  experts_ = form("experts", grid.ExpertGroup());
  if (saves) checkpoints_ = form("checkpoints", grid.WorldGroup());
  data_ = form("data", grid.DataGroup());
  expert_data_ = form("expert-data", grid.ExpertDataGroup());

  const std::vector<uint64_t> hosts =
      world_.Collect<uint64_t>({layout::RandomKey{}.With(meeting.host).value});
  for (int rank = 0; rank < grid.expert_parallel; ++rank) {
    expert_hosts_.push_back(
        static_cast<int>(std::ranges::find(hosts, hosts[rank]) - hosts.begin()));
  }
}

}  // namespace ballast::parallel
