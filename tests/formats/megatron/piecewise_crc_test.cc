#include "formats/megatron/piecewise_crc.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "gtest/gtest.h"

namespace ballast::megatron {
namespace {

// CRC-32's published check value is that of "123456789".
TEST(PiecewiseCrcTest, PiecesInAnyOrderGiveTheChecksumOfTheWhole) {
  constexpr std::string_view kText = "123456789";
  std::array<std::pair<int, int>, 4> pieces = {{{0, 2}, {2, 3}, {5, 1}, {6, 3}}};
  do {
    PiecewiseCrc crc;
    for (const auto& [offset, size] : pieces) {
      EXPECT_EQ(crc.Whole(9), std::nullopt);
      const auto bytes = std::as_bytes(std::span(kText.substr(offset, size)));
      crc.Add(offset, bytes);
      crc.Add(offset, bytes);
    }
    EXPECT_EQ(crc.Whole(9), 0xCBF43926U);
  } while (std::ranges::next_permutation(pieces).found);
}

}  // namespace
}  // namespace ballast::megatron
