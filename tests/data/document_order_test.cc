#include <numeric>
#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "data/document_order.h"

namespace ballast::data {
namespace {

// Each token's id is its position, and document d has 1 + d % 3 tokens.
class CountingTokens final : public Tokens {
 public:
  explicit CountingTokens(int64_t documents) : documents_(documents) {}

  std::array<layout::Range, 3> Split(const layout::SplitShares& /*shares*/) const override {
    return {};
  }
  void Read(int64_t first, std::span<int64_t> ids) const override {
    std::iota(ids.begin(), ids.end(), first);
  }
  int64_t size() const override { return StartOf(documents_); }
  int64_t documents() const override { return documents_; }
  int64_t DocumentStart(int64_t document) const override {
    ++lookups;
    return StartOf(document);
  }

  mutable int64_t lookups = 0;

 private:
  static int64_t StartOf(int64_t document) {
    return document / 3 * 6 + (document % 3 == 2 ? 3 : document % 3);
  }

  int64_t documents_;
};

// Reads a split in pieces of that length.
std::vector<int64_t> ReadEpoch(const Tokens& tokens, layout::Range split, uint64_t key,
                               int64_t length) {
  std::vector<int64_t> ids;
  for (int64_t first = split.begin; first < split.end; first += length) {
    const auto runs =
        ShuffledRuns(tokens, split, {key}, {first, std::min(first + length, split.end)});
    for (const layout::Range run : runs.value_or(std::vector<layout::Range>())) {
      for (int64_t id = run.begin; id < run.end; ++id) ids.push_back(id);
    }
  }
  return ids;
}

TEST(ShuffledRunsTest, AnEpochHasEachTokenOnceWithItsDocumentsWhole) {
  const CountingTokens tokens(9000);
  const layout::Range split{4, 17'999};
  const std::vector<int64_t> ids = ReadEpoch(tokens, split, 1, split.size());
  EXPECT_EQ(ids, ReadEpoch(tokens, split, 1, 501));
  const std::set<int64_t> distinct(ids.begin(), ids.end());
  EXPECT_EQ(std::ssize(ids), split.size());
  EXPECT_EQ(distinct.size(), ids.size());
  EXPECT_EQ(*distinct.begin(), split.begin);
  EXPECT_EQ(*distinct.rbegin(), split.end - 1);
  int kept_neighbours = 0;
  for (size_t i = 1; i < ids.size(); ++i) {
    const bool starts_document =
        ids[i] % 6 == 0 || ids[i] % 6 == 1 || ids[i] % 6 == 3 || ids[i] == split.begin;
    const bool follows = ids[i] == ids[i - 1] + 1;
    ASSERT_TRUE(starts_document || follows) << ids[i];
    kept_neighbours += starts_document && follows ? 1 : 0;
  }
  EXPECT_LT(kept_neighbours, 20);  // One is expected in each window.
  EXPECT_NE(ids, ReadEpoch(tokens, split, 2, split.size()));
}

TEST(ShuffledRunsTest, ASampleReadsOnlyItsWindowsOfTheIndex) {
  const CountingTokens tokens(int64_t{1} << 40);
  ASSERT_TRUE(ShuffledRuns(tokens, {0, tokens.size()}, {}, {1 << 30, (1 << 30) + 100}));
  EXPECT_LT(tokens.lookups, 5 * kShuffledDocuments);
}

}  // namespace

}  // namespace ballast::data
