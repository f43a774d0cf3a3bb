#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "data/conversations/packing.h"
#include "gmock/gmock.h"

namespace ballast::data {
namespace {

TEST(PackingTest, TakesTheLongestThatFitsAsUpstreamDoes) {
  const Packing packing = Pack(std::vector<int64_t>{6, 5, 3, 2}, 8);
  EXPECT_THAT(packing.items, testing::ElementsAre(0, 3, 1, 2));
  EXPECT_THAT(packing.row_starts, testing::ElementsAre(0, 2, 4));
}

TEST(PackingTest, PlacesEachItemOnceAndLeavesNoRoomForALaterOne) {
  constexpr int64_t kCapacity = 50;
  std::mt19937 random(1);
  std::vector<int64_t> lengths(300);
  for (int64_t& length : lengths) length = 1 + static_cast<int64_t>(random() % kCapacity);
  const Packing packing = Pack(lengths, kCapacity);
  std::vector<int64_t> all(lengths.size());
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(packing.items, all));
  for (int64_t row = 0; row < packing.rows(); ++row) {
    const int64_t end = packing.row_starts[row + 1];
    int64_t room = kCapacity;
    for (int64_t i = packing.row_starts[row]; i < end; ++i) room -= lengths[packing.items[i]];
    EXPECT_GE(room, 0);
    for (int64_t i = end; i < std::ssize(all); ++i) EXPECT_GT(lengths[packing.items[i]], room);
  }
}

}  // namespace
}  // namespace ballast::data
