#pragma once

#include <vector>

namespace ballast::layout {

// One rank's coordinates among a job's ranks, in Megatron's default order (tp-cp-ep-dp-pp). A
// pipeline stage is a block of consecutive ranks. It is divided in two independent ways: into
// tensor-parallel groups for the dense layers, and into expert-parallel groups for the experts. The
// ranks with the same index in each such group hold the same tensors. Adjacent tensor-parallel
// groups read the same samples, and split their tokens, under context parallelism. Each `*_index`
// is this rank's rank within that group.
struct RankGrid {
  int world = 1;
  int expert_parallel = 1;  // The expert-parallel size, which divides `stage_ranks()`.
  int rank = 0;
  int tensor_parallel = 1;   // The tensor-parallel size, which divides `stage_ranks()`.
  int stages = 1;            // The pipeline-parallel size, which divides `world`.
  int context_parallel = 1;  // The context-parallel size, which divides `dense_replicas()`.

  int stage_ranks() const { return world / stages; }
  int stage() const { return rank / stage_ranks(); }
  int index_in_stage() const { return rank % stage_ranks(); }
  int tensor_index() const { return rank % tensor_parallel; }
  // The ranks that hold the same shard of a dense layer: DP times CP.
  int dense_replicas() const { return stage_ranks() / tensor_parallel; }
  int context_index() const { return rank / tensor_parallel % context_parallel; }
  int data_parallel() const { return dense_replicas() / context_parallel; }
  int data_index() const { return index_in_stage() / tensor_parallel / context_parallel; }
  // Of all the ranks that read the same samples, this is the one that counts them.
  bool counts_samples() const {
    return stage() == 0 && tensor_index() == 0 && context_index() == 0;
  }
  int expert_index() const { return rank % expert_parallel; }
  int expert_data_parallel() const { return stage_ranks() / expert_parallel; }

  // The grid as another rank sees it.
  RankGrid At(int other) const {
    return {world, expert_parallel, other, tensor_parallel, stages, context_parallel};
  }
  // The global rank in another stage that belongs to this rank's pipeline-parallel group.
  int PipelinePeer(int other_stage) const { return other_stage * stage_ranks() + index_in_stage(); }

  // The global ranks in each of this rank's groups, in ascending order.
  std::vector<int> StageGroup() const { return SameIndexRanks(1); }
  std::vector<int> TensorGroup() const { return ConsecutiveRanks(tensor_parallel); }
  std::vector<int> ContextGroup() const {
    return StridedRanks(rank - context_index() * tensor_parallel, tensor_parallel,
                        context_parallel);
  }
  // It spans the context-parallel ranks too, as Megatron's does `with_context_parallel`.
  std::vector<int> DataGroup() const { return SameIndexRanks(tensor_parallel); }
  std::vector<int> ExpertGroup() const { return ConsecutiveRanks(expert_parallel); }
  std::vector<int> ExpertDataGroup() const { return SameIndexRanks(expert_parallel); }
  // The ranks that share a tied embedding: the data-parallel groups of the first and the last
  // stage. In a middle stage, or without a pipeline, it is this rank alone.
  std::vector<int> EmbeddingGroup() const {
    if (stages == 1 || (stage() > 0 && stage() < stages - 1)) return {rank};
    std::vector<int> ranks = At(PipelinePeer(0)).DataGroup();
    for (const int last : At(PipelinePeer(stages - 1)).DataGroup()) ranks.push_back(last);
    return ranks;
  }

 private:
  // The aligned block of `length` ranks that contains this one.
  std::vector<int> ConsecutiveRanks(int length) const {
    return StridedRanks(rank - rank % length, 1, length);
  }
  // The ranks of this stage that have this rank's index within their blocks of `length`.
  std::vector<int> SameIndexRanks(int length) const {
    return StridedRanks(rank - index_in_stage() + rank % length, length, stage_ranks() / length);
  }
  static std::vector<int> StridedRanks(int first, int step, int count) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = first + i * step;
    return ranks;
  }
};

}  // namespace ballast::layout
