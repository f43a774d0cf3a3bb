#include "features/model/layer_pattern.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

namespace ballast::features {
namespace {

// The pattern of six layers as digits, or else the error.
std::string PatternDigits(const std::string& text) {
  const auto pattern = ParseLayerPattern(text, 6);
  if (!pattern.ok()) return std::string(pattern.status().message());
  std::string digits;
  for (const bool has_experts : *pattern) digits += has_experts ? '1' : '0';
  return digits;
}

TEST(LayerPatternTest, ReadsAsPythonWould) {
  EXPECT_EQ(PatternDigits("1"), "111111");
  EXPECT_EQ(PatternDigits("-1"), "111111");
  EXPECT_EQ(PatternDigits("2"), "101010");
  EXPECT_EQ(PatternDigits("100"), "100000");
  EXPECT_EQ(PatternDigits("[0]*2+[1]*4"), "001111");
  EXPECT_EQ(PatternDigits(" ( [1] * 2 + [0] ) * 2 "), "110110");
  EXPECT_EQ(PatternDigits("2*[0, 1,]+[]+[1]*1*2+[0]*0"), "010111");
  EXPECT_EQ(PatternDigits("0 1 1 0 1 1"), "011011");
}

TEST(LayerPatternTest, NamesWhatIsWrong) {
  EXPECT_THAT(PatternDigits("[0,1]"), testing::HasSubstr("lists 2 layers, and --num-layers is 6"));
  EXPECT_THAT(PatternDigits("[0]*6"), testing::HasSubstr("gives no layer experts"));
  for (const std::string& text :
       {std::string("[2]*6"), std::string("[1]*"), std::string("[1]*6)"), std::string("-2"),
        std::string("[1]*9999*9999*9999"), std::string("[]*99999999999999"),
        std::string("len([1])"), std::string(100000, '(') + "[1]"}) {
    EXPECT_THAT(PatternDigits(text), testing::HasSubstr("cannot be read")) << text.substr(0, 30);
  }
}

}  // namespace
}  // namespace ballast::features
