#pragma once

#include <vector>

namespace ballast::layout {

// One rank's place among a job's ranks, in Megatron's order: an expert-parallel group is a run of
// adjacent ranks, and the ranks at the same place in each run hold the same experts.
struct RankGrid {
  int world = 1;
  int expert_parallel = 1;  // Divides `world`.
  int rank = 0;

  int data_parallel() const { return world; }
  int data_index() const { return rank; }
  int expert_index() const { return rank % expert_parallel; }
  int expert_data_parallel() const { return world / expert_parallel; }
  int expert_data_index() const { return rank / expert_parallel; }

  // Members of this rank's groups, rising.
  std::vector<int> WorldGroup() const { return Stride(0, 1, world); }
  std::vector<int> DataGroup() const { return WorldGroup(); }
  std::vector<int> ExpertGroup() const { return Stride(rank - expert_index(), 1, expert_parallel); }
  std::vector<int> ExpertDataGroup() const {
    return Stride(expert_index(), expert_parallel, expert_data_parallel());
  }

 private:
  static std::vector<int> Stride(int first, int step, int count) {
    std::vector<int> ranks(count);
    for (int i = 0; i < count; ++i) ranks[i] = first + i * step;
    return ranks;
  }
};

}  // namespace ballast::layout
