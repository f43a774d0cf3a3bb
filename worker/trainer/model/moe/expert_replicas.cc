#include "worker/trainer/model/moe/expert_replicas.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <utility>

#include "layout/scratch.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::model {

using distributed::Transfer;

void ExpertReplicas::Replicate(std::span<const int64_t> tokens,
                               const placement::Placement& placement) {
  copies_ = placement::ChooseReplicas(tokens, placement, spare_slots_);
  lent_.clear();
  borrowed_.clear();
  const int own_slots = placement.slots_per_rank();
  const std::vector<int> slot_of = placement.SlotOfExpert();
  std::vector<int64_t> loans(placement.ranks);
  for (int host = 0; host < placement.ranks; ++host) {
    for (int spare = 0; std::cmp_less(spare, copies_[host].size()); ++spare) {
      const int slot = slot_of[copies_[host][spare]];
      const int home = placement.RankOfSlot(slot);
      ++loans[home];
      if (home == group_.index()) lent_.push_back({host, slot % own_slots});
      if (host == group_.index()) borrowed_.push_back({home, own_slots + spare});
    }
  }
  most_lent_ = std::ranges::max(loans);

  // All of them, since other expert groups lend other slots, and all must gather in one order.
  for (int slot = 0; slot < own_slots; ++slot) store_.WholeSlot(layer_, slot).Use();
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  sends.reserve(lent_.size());
  for (const Loan loan : lent_) {
    sends.push_back({loan.peer, store_.WholeSlot(layer_, loan.slot).weight()});
  }
  for (const Loan loan : borrowed_) {
    const params::Parameter copy = store_.WholeSlot(layer_, loan.slot);
    copy.gradient().zero_();
    receives.push_back({loan.peer, copy.weight()});
  }
  group_.BatchSendRecv(sends, receives);
}

void ExpertReplicas::ReturnGradients() const {
  const auto gradient = [this](int slot) { return store_.WholeSlot(layer_, slot).gradient(); };
  const at::Tensor any = gradient(0);
  // Both ends must cut alike, so the step follows from the rank that receives most.
  const int64_t step =
      layout::kCommChunkBytes / any.element_size() / std::max<int64_t>(1, most_lent_);
  for (int64_t begin = 0; begin < any.numel(); begin += step) {
    const int64_t count = std::min(step, any.numel() - begin);
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    sends.reserve(borrowed_.size());
    receives.reserve(lent_.size());
    for (const Loan loan : borrowed_) {
      sends.push_back({loan.peer, gradient(loan.slot).narrow(0, begin, count)});
    }
    for (const Loan loan : lent_) {
      receives.push_back({loan.peer, at::empty({count}, any.options())});
    }
    group_.BatchSendRecv(sends, receives);
    for (size_t i = 0; i < lent_.size(); ++i) {
      const at::Tensor total = gradient(lent_[i].slot).narrow(0, begin, count);
      kernels::SumInOrder(std::array{total, receives[i].tensor}, total);
    }
  }
  for (int slot = 0; slot < store_.own_slots(); ++slot)
    store_.WholeSlot(layer_, slot).GradientDone();
}

}  // namespace ballast::model
