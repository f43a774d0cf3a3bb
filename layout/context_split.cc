#include "layout/context_split.h"

#include <numeric>

namespace ballast::layout {

namespace {

// A rank's query heads must be whole groups, or lie within one.
int HeadRanks(int ranks, int64_t heads, int64_t key_heads) {
  const auto most = static_cast<int>(std::gcd<int64_t>(ranks, heads));
  int count = most;
  while (most % count != 0 || (key_heads % count != 0 && count % key_heads != 0)) --count;
  return count;
}

}  // namespace

int64_t AttentionShare::rows() const {
  int64_t rows = 0;
  for (const Range run : tokens) rows += run.size();
  return rows;
}

ContextSplit::ContextSplit(int ranks, int64_t heads, int64_t key_heads)
    : ranks_(ranks),
      heads_(heads),
      key_heads_(key_heads),
      head_ranks_(HeadRanks(ranks, heads, key_heads)) {}

Range ContextSplit::KeyHeads(int rank) const {
  const int64_t group = heads_ / key_heads_;
  return {Heads(rank).begin / group, CeilDiv(Heads(rank).end, group)};
}

std::vector<Range> ContextSplit::Chunks(int rank, int64_t sequence) const {
  if (query_ranks() == 1) return {{0, sequence}};
  const int64_t count = int64_t{2} * query_ranks();
  const int64_t first = rank / head_ranks_;
  std::vector<Range> chunks = {EvenShard(sequence, count, first),
                               EvenShard(sequence, count, count - 1 - first)};
  std::erase_if(chunks, [](Range chunk) { return chunk.empty(); });
  return chunks;
}

std::vector<AttentionShare> ContextSplit::Queries(int64_t samples, int64_t sequence) const {
  std::vector<AttentionShare> shares(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    shares[rank].heads = Heads(rank);
    for (int64_t start = 0; start < samples * sequence; start += sequence) {
      for (const Range chunk : Chunks(rank, sequence))
        shares[rank].tokens.push_back({start + chunk.begin, start + chunk.end});
    }
  }
  return shares;
}

std::vector<AttentionShare> ContextSplit::Keys(int64_t samples, int64_t sequence) const {
  std::vector<AttentionShare> shares = Queries(samples, sequence);
  for (int rank = 0; rank < ranks_; ++rank) {
    shares[rank].heads = KeyHeads(rank);
    for (Range& run : shares[rank].tokens) run.begin -= run.begin % sequence;
  }
  return shares;
}

}  // namespace ballast::layout
