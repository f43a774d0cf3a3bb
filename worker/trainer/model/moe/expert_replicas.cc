#include "worker/trainer/model/moe/expert_replicas.h"

#include <algorithm>
#include <array>
#include <utility>

#include <ATen/ops/empty.h>

#include "layout/scratch.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::model {

void ExpertReplicas::Choose(std::span<const int64_t> tokens,
                            const placement::Placement& placement) {
  const int local_experts = placement.slots_per_rank();
  replica_map_ =
      placement::ChooseReplicas(tokens, placement, static_cast<int>(slots_.size()) - local_experts);
  remote_replicas_.clear();
  local_replicas_.clear();
  const std::vector<int> slot_of = placement.SlotOfExpert();
  std::vector<int64_t> replicas_by_owner(placement.ranks);
  for (int host = 0; host < placement.ranks; ++host) {
    for (int spare = 0; std::cmp_less(spare, replica_map_[host].size()); ++spare) {
      const int slot = slot_of[replica_map_[host][spare]];
      const int owner = placement.RankOfSlot(slot);
      ++replicas_by_owner[owner];
      if (owner == group_.index()) remote_replicas_.push_back({host, slot % local_experts});
      if (host == group_.index()) local_replicas_.push_back({owner, local_experts + spare});
    }
  }
  max_remote_replicas_ = std::ranges::max(replicas_by_owner);
  has_weights_ = false;
}

void ExpertReplicas::SendWeights() {
  if (std::exchange(has_weights_, !slots_.has_transient_weights())) return;
  for (const params::StackedParameter& flat : slots_.flats()) {
    const auto transfers = [&flat](const std::vector<ReplicaLink>& links) {
      std::vector<distributed::Transfer> all;
      all.reserve(links.size());
      for (const ReplicaLink link : links) all.push_back({link.peer, flat.weight[link.slot]});
      return all;
    };
    group_.BatchSendRecv(transfers(remote_replicas_), transfers(local_replicas_));
  }
}

void ExpertReplicas::ReduceGradients(bool ends_step) const {
  const at::Tensor& gradients = slots_.flats().back().gradient;
  if (!gradients.defined() || !(ends_step || slots_.has_transient_gradients())) return;
  const auto gradient = [&gradients](int slot) { return gradients[slot]; };
  const at::Tensor any = gradient(0);
  // Senders and receivers must agree on the chunk size, so the busiest receiver decides it.
  const int64_t chunk =
      layout::kCommChunkBytes / any.element_size() / std::max<int64_t>(1, max_remote_replicas_);
  for (int64_t begin = 0; begin < any.numel(); begin += chunk) {
    const int64_t count = std::min(chunk, any.numel() - begin);
    std::vector<distributed::Transfer> sends;
    std::vector<distributed::Transfer> receives;
    sends.reserve(local_replicas_.size());
    receives.reserve(remote_replicas_.size());
    for (const ReplicaLink link : local_replicas_) {
      sends.push_back({link.peer, gradient(link.slot).narrow(0, begin, count)});
    }
    for (const ReplicaLink link : remote_replicas_) {
      receives.push_back({link.peer, at::empty({count}, any.options())});
    }
    group_.BatchSendRecv(sends, receives);
    for (size_t i = 0; i < remote_replicas_.size(); ++i) {
      const at::Tensor total = gradient(remote_replicas_[i].slot).narrow(0, begin, count);
      kernels::SumInOrder(std::array{total, receives[i].tensor}, total);
    }
  }
}

}  // namespace ballast::model
