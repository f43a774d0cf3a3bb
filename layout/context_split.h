#pragma once

#include <cstdint>
#include <vector>

#include "layout/range.h"

namespace ballast::layout {

// Some heads of some of a micro-batch's tokens, which are numbered through all its samples. A
// tensor of it is [tokens, heads, head_dim], with the runs of tokens one after another.
struct AttentionShare {
  std::vector<Range> tokens;
  Range heads;

  int64_t rows() const;
};

// How context-parallel ranks share attention. Elsewhere each has an equal run of the tokens.
//
// As far as the heads divide, each rank takes some heads of all tokens (DeepSpeed's Ulysses). The
// ranks that are left with the same heads then split the queries. With R of them, a sequence is cut
// into 2R chunks, and rank r takes chunks r and 2R - 1 - r, so that each scores equally many keys.
class ContextSplit {
 public:
  // The heads are those of one tensor-parallel rank.
  ContextSplit(int ranks, int64_t heads, int64_t key_heads);

  int head_ranks() const { return head_ranks_; }
  int query_ranks() const { return ranks_ / head_ranks_; }
  // Several ranks need the same keys, and so none saves them for the backward pass.
  bool repeats_keys() const { return query_ranks() > 1 || head_ranks_ > key_heads_; }

  // A rank's keys over the micro-batch's tokens. Each chunk of queries has its own copy of them.
  double KeysPerToken() const { return query_ranks() > 1 ? 1 + 0.5 / query_ranks() : 1; }

  Range Heads(int rank) const { return EvenShard(heads_, head_ranks_, rank % head_ranks_); }
  Range KeyHeads(int rank) const;
  // The positions of a rank's queries in each sequence. None of the ranges is empty.
  std::vector<Range> Chunks(int rank, int64_t sequence) const;

  // By rank. Each has a run for every chunk of every sample, and a run of keys starts with its
  // sample.
  std::vector<AttentionShare> Queries(int64_t samples, int64_t sequence) const;
  std::vector<AttentionShare> Keys(int64_t samples, int64_t sequence) const;

 private:
  int ranks_;
  int64_t heads_;
  int64_t key_heads_;
  int head_ranks_;
};

}  // namespace ballast::layout
