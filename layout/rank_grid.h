#pragma once

#include <vector>

namespace ballast::layout {

// One rank's place among a job's ranks, in Megatron's order. A pipeline stage is a run of adjacent
// ranks, which is cut twice: into runs that are tensor groups, and into runs that are expert
// groups. The ranks at the same place in each run hold the same tensors.
struct RankGrid {
  int world = 1;
  int expert_parallel = 1;  // Divides a stage's ranks.
  int rank = 0;
  int tensor_parallel = 1;  // Likewise.
  int stages = 1;           // Divides `world`.

  int stage_ranks() const { return world / stages; }
  int stage() const { return rank / stage_ranks(); }
  int index_in_stage() const { return rank % stage_ranks(); }
  int tensor_index() const { return rank % tensor_parallel; }
  int data_parallel() const { return stage_ranks() / tensor_parallel; }
  int data_index() const { return index_in_stage() / tensor_parallel; }
  int expert_index() const { return rank % expert_parallel; }
  int expert_data_parallel() const { return stage_ranks() / expert_parallel; }

  // The grid as another rank sees it.
  RankGrid At(int other) const { return {world, expert_parallel, other, tensor_parallel, stages}; }
  // The rank at this one's place in a stage.
  int PeerIn(int other_stage) const { return other_stage * stage_ranks() + index_in_stage(); }

  // Members of this rank's groups, rising.
  std::vector<int> WorldGroup() const { return Stride(0, 1, world); }
  std::vector<int> StageGroup() const { return Copies(1); }
  std::vector<int> TensorGroup() const { return Run(tensor_parallel); }
  std::vector<int> DataGroup() const { return Copies(tensor_parallel); }
  std::vector<int> ExpertGroup() const { return Run(expert_parallel); }
  std::vector<int> ExpertDataGroup() const { return Copies(expert_parallel); }
  // The data groups of the first and the last of several stages, which share a tied embedding.
  // A rank between them is alone.
  std::vector<int> EmbeddingGroup() const {
    if (stages == 1 || (stage() > 0 && stage() < stages - 1)) return {rank};
    std::vector<int> ranks = At(PeerIn(0)).DataGroup();
    for (const int last : At(PeerIn(stages - 1)).DataGroup()) ranks.push_back(last);
    return ranks;
  }

 private:
  std::vector<int> Run(int length) const { return Stride(rank - rank % length, 1, length); }
  std::vector<int> Copies(int run) const {
    return Stride(rank - index_in_stage() + rank % run, run, stage_ranks() / run);
  }
  static std::vector<int> Stride(int first, int step, int count) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = first + i * step;
    return ranks;
  }
};

}  // namespace ballast::layout
