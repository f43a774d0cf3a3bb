#pragma once

#include <span>
#include <vector>

#include "layout/muon_matrices.h"
#include "plan/config/optimizer.h"
#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"

namespace ballast::optim {

// The part of Muon that needs whole matrices. A replica group deals its matrices out, one to each
// rank in a round. That rank collects the matrix from the group's shards and from its
// tensor-parallel peers, orthogonalizes it, and sends each rank its part. No layout changes the
// result, and no two data-parallel ranks do the same work.
class Orthogonalizer {
 public:
  Orthogonalizer(const base::FlatBuffer& gradients, const MuonConfig& config,
                 distributed::Communicator& communicator);

  // Replaces the directions in these buckets' gradients by the updates. It is a collective of the
  // stage.
  void Run(std::span<const int> buckets) const;

 private:
  using Matrices = std::span<const layout::MuonMatrix* const>;

  // Rank i of the group takes matrix i.
  void RunRound(Matrices matrices, const distributed::ProcessGroup& group) const;
  // Replaces the direction in this rank's tensor-parallel shard of the matrix by the update.
  void UpdateShard(const layout::MuonMatrix& matrix, const at::Tensor& shard) const;
  // What a member of the replica group updates of the matrix, in the flat buffers.
  layout::Range OwnedBy(int member, const layout::MuonMatrix& matrix) const;

  const base::FlatBuffer& gradients_;
  const layout::StateLayout& layout_;
  MuonConfig config_;
  distributed::Communicator& communicator_;
  distributed::TensorParallelGroup tensor_group_;
  std::vector<std::vector<layout::MuonMatrix>> by_bucket_;
};

}  // namespace ballast::optim
