#include "worker/trainer/base/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>
#include <vector>

namespace ballast::base {
namespace {

TEST(ArenaTest, MergesFreedNeighboursAndTakesTheBestFit) {
  Arena arena;
  std::vector<void*> blocks;
  for (const size_t bytes : {640, 640, 640, 64, 128, 64}) blocks.push_back(arena.Allocate(bytes));
  for (const int index : {0, 2, 1, 4}) arena.Free(blocks[index]);
  EXPECT_EQ(arena.live_bytes(), 128);
  EXPECT_EQ(arena.Allocate(100), blocks[4]);
  EXPECT_EQ(arena.Allocate(1920), blocks[0]);
  EXPECT_EQ(arena.footprint_bytes(), 1920 + 256);
}

TEST(ArenaTest, RefusesWhatCannotBeHad) { EXPECT_EQ(Arena().Allocate(SIZE_MAX), nullptr); }

TEST(ArenaTest, BlocksNeverOverlapAndAllSpaceComesBack) {
  Arena arena;
  std::mt19937 random(1);
  std::vector<std::span<char>> live;
  const auto release = [&](size_t index) {
    const std::span<char> block = live[index];
    EXPECT_EQ(std::ranges::count(block, block.front()), std::ssize(block));
    arena.Free(block.data());
    live.erase(live.begin() + static_cast<ptrdiff_t>(index));
  };
  for (int round = 0; round < 5000; ++round) {
    if (!live.empty() && random() % 2 == 0) release(random() % live.size());
    const size_t bytes = 1 + random() % 3000;
    auto* const block = static_cast<char*>(arena.Allocate(bytes));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % Arena::kAlignment, 0);
    std::memset(block, round, bytes);
    live.emplace_back(block, bytes);
  }
  while (!live.empty()) release(random() % live.size());
  EXPECT_EQ(arena.live_bytes(), 0);
  const size_t footprint = arena.footprint_bytes();
  ASSERT_NE(arena.Allocate(footprint), nullptr);
  EXPECT_EQ(arena.footprint_bytes(), footprint);
}

}  // namespace
}  // namespace ballast::base
