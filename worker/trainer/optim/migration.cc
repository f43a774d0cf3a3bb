#include "worker/trainer/optim/migration.h"

#include <algorithm>
#include <vector>

#include <ATen/ops/empty.h>

#include "layout/scratch.h"

namespace ballast::optim {
namespace {

using distributed::Transfer;

// All slots send a chunk before any receives into it, so the moves may form any cycles.
void SendRecvInPlace(const distributed::ProcessGroup& group, const std::vector<Transfer>& leaving,
                     const std::vector<Transfer>& arriving, int slots_per_rank) {
  const at::Tensor& any = arriving.front().tensor;
  // Sender and receiver must use the same chunk size, so it cannot depend on how many experts
  // either of them moves.
  const int64_t step = layout::kCommChunkBytes / any.element_size() / slots_per_rank;
  for (int64_t begin = 0; begin < any.numel(); begin += step) {
    const int64_t count = std::min(step, any.numel() - begin);
    std::vector<Transfer> sends = leaving;
    std::vector<Transfer> receives = arriving;
    for (Transfer& send : sends) send.tensor = send.tensor.narrow(0, begin, count);
    for (Transfer& receive : receives) receive.tensor = at::empty({count}, any.options());
    group.BatchSendRecv(sends, receives);
    for (size_t i = 0; i < arriving.size(); ++i) {
      arriving[i].tensor.narrow(0, begin, count).copy_(receives[i].tensor);
    }
  }
}

}  // namespace

void MoveExperts(const placement::Placement& from, const placement::Placement& to,
                 const distributed::ProcessGroup& expert_group, const SlotTensors& tensors_of) {
  const int slots = from.slots_per_rank();
  // These have one list of transfers for each persistent tensor: the weights, exp_avg and so on.
  std::vector<std::vector<Transfer>> leaving;
  std::vector<std::vector<Transfer>> arriving;
  const auto add = [&](std::vector<std::vector<Transfer>>& transfers, int own_slot,
                       int other_slot) {
    const std::vector<at::Tensor> arrays = tensors_of(own_slot % slots);
    transfers.resize(arrays.size());
    for (size_t kind = 0; kind < arrays.size(); ++kind) {
      transfers[kind].push_back({from.RankOfSlot(other_slot), arrays[kind]});
    }
  };
  for (const placement::Move& move : placement::MovesBetween(from, to)) {
    if (from.RankOfSlot(move.from_slot) == expert_group.index()) {
      add(leaving, move.from_slot, move.to_slot);
    }
    if (to.RankOfSlot(move.to_slot) == expert_group.index()) {
      add(arriving, move.to_slot, move.from_slot);
    }
  }
  for (size_t kind = 0; kind < arriving.size(); ++kind) {
    SendRecvInPlace(expert_group, leaving[kind], arriving[kind], slots);
  }
}

}  // namespace ballast::optim
