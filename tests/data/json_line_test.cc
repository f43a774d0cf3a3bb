#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "data/json_line.h"

namespace ballast::data {
namespace {

TEST(TextOfJsonLineTest, OtherFieldsMayHoldWhatPythonReads) {
  for (const std::string other :
       {"NaN", "-Infinity", "[1e999,Infinity]", R"("\ud83d")", R"({"\udc00\ud83d": -1E+999})"}) {
    const auto text = TextOfJsonLine(
        R"({"a": )" + other + R"(, "text": "NaN \\ud83d \"1e999 \ud83d\ude00"})", "text");
    EXPECT_EQ(text.value_or(""), "NaN \\ud83d \"1e999 \U0001F600") << other;
  }
}

TEST(TextOfJsonLineTest, ABadTextIsNamedWithItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "a\ud83d"})", "half of a surrogate pair"},
      {R"({"text": 7})", "of the type number"},
      {R"({"text": NaN})", "of the type null"},  // It is how pandas writes a missing value.
      {R"({"text": null})", "of the type null"},
      {R"({"text": "a", "b": nan})", "not JSON"},
      {"{\"text\": \"caf\xE9\"}", "not UTF-8"},
  };
  for (const auto& [line, cause] : cases)
    EXPECT_THAT(TextOfJsonLine(line, "text").status().message(), testing::HasSubstr(cause));
}

}  // namespace

}  // namespace ballast::data
