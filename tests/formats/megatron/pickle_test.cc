#include "formats/megatron/pickle.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ballast::megatron {
namespace {

using std::string_literals::operator""s;

// The bytes are Python's for {"a": -2, "b": [0.5, True], "c": -2**40}, with protocol 2.
TEST(PickleTest, ReadsNumbersListsAndDicts) {
  const auto pickle = Pickle::Parse(
      "\x80\x02}q\x00(X\x01\x00\x00\x00"
      "aq\x01J\xfe\xff\xff\xffX\x01\x00\x00\x00"
      "bq\x02]q\x03(G?\xe0\x00\x00\x00\x00\x00\x00\x88"
      "eX\x01\x00\x00\x00"
      "cq\x04\x8a\x06\x00\x00\x00\x00\x00\xffu."s);
  ASSERT_TRUE(pickle.ok()) << pickle.status();
  const Value& root = pickle->root();
  EXPECT_EQ(root["a"].integer, -2);
  EXPECT_EQ(root["b"].At(0).real, 0.5);
  EXPECT_EQ(root["b"].At(1).kind, Value::Kind::kBool);
  EXPECT_EQ(root["c"].integer, -(int64_t{1} << 40));
  EXPECT_TRUE(root["d"]["e"].At(3).is_none());
}

TEST(PickleTest, ACallIsOnlyARecord) {
  const auto pickle = Pickle::Parse(
      "\x80\x02"
      "cos\nmkdir\nU\x01x\x85R."s);
  ASSERT_TRUE(pickle.ok()) << pickle.status();
  EXPECT_TRUE(pickle->root().Is("os", "mkdir"));
  EXPECT_EQ(pickle->root().Argument(0).text, "x");
}

TEST(PickleTest, AListMayHoldItself) {
  const auto pickle = Pickle::Parse(
      "\x80\x02]q\x00h\x00"
      "a."s);
  ASSERT_TRUE(pickle.ok()) << pickle.status();
  EXPECT_EQ(&pickle->root().At(0), &pickle->root());
}

TEST(PickleTest, RefusesWhatIsMalformedOrPastALimit) {
  const std::pair<std::string, const char*> cases[] = {
      {"(lp0\n.", "protocol 2"},
      {"\x80\x06N.", "after 5"},
      {"\x80\x02N", "ends before"},
      {"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\x7f.", "ends before"},
      {"\x80\x02.", "malformed"},
      {"\x80\x02N(0.", "malformed"},
      {"\x80\x02h\x07.", "malformed"},
      {"\x80\x02Nr\xff\xff\xff\x7f.", "malformed"},
      {"\x80\x02}(Nu.", "malformed"},
      {"\x80\x02\x82\x01.", "opcode 0x82"},
      {"\x80\x02" + std::string(2 << 20, '('), "too deeply"},
  };
  for (const auto& [bytes, cause] : cases)
    EXPECT_THAT(Pickle::Parse(bytes).status().message(), testing::HasSubstr(cause));
}

}  // namespace
}  // namespace ballast::megatron
