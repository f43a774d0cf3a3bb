#include <random>

#include <gtest/gtest.h>

#include "common/text.h"

namespace ballast {
namespace {

TEST(TextTest, PrintableEscapesControlsAndStrayBytesOnly) {
  EXPECT_EQ(Printable("naïve 模型"), "naïve 模型");
  EXPECT_EQ(Printable("a\nb\x1b[2J"), R"(a\x0ab\x1b[2J)");
  EXPECT_EQ(Printable("a\xE2\x80\xAE—\xE2\x80\xAC"), R"(a\u202e—\u202c)");
  EXPECT_EQ(Printable("caf\xE9 \xC2\x9B"), R"(caf\xe9 \x9b)");
}

TEST(TextTest, AnyBytesBecomeOneLineOfUtf8AtAnyCut) {
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string line = Printable(bytes);
    ASSERT_TRUE(IsUtf8(Shortened(line, random() % 12))) << line;
    ASSERT_EQ(line.find('\n'), std::string::npos);
    ASSERT_EQ(Printable(line), line);
  }
}

TEST(TextTest, NearestKnowsATypoFromAnotherWord) {
  const std::vector<std::string> names = {"hidden-size", "num-layers", "lr"};
  EXPECT_EQ(Nearest("num-layer", names), "num-layers");
  EXPECT_EQ(Nearest("hiden-szie", names), "hidden-size");
  EXPECT_EQ(Nearest("marzipan", names), std::nullopt);
}

TEST(TextTest, FormatsNumbers) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(int64_t{3} << 29), "1.50 GiB");
  EXPECT_EQ(FormatCount(-123456), "-123,456");
  EXPECT_EQ(Plural(1000, "slot"), "1,000 slots");
}

}  // namespace
}  // namespace ballast
