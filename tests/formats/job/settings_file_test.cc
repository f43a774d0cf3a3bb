#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "formats/job/settings_file.h"
#include "tests/support/scratch_folder.h"

namespace ballast::formats {
namespace {

using ::testing::HasSubstr;
using namespace std::string_literals;

// Returns the settings as "name=word,word ...", or the error.
std::string SettingsOf(const std::string& bytes) {
  const ScratchFolder folder;
  const auto settings = ReadSettingsFile(folder.Write("job.yaml", bytes));
  if (!settings.ok()) return std::string(settings.status().message());
  return absl::StrJoin(*settings, " ", [](std::string* out, const Setting& setting) {
    *out += setting.name + "=" + absl::StrJoin(setting.words, ",");
  });
}

TEST(SettingsFileTest, ReadsAlikeHoweverItWasSaved) {
  for (
      const std::string& bytes : {
          "name: é\nargs:\n  num-layers: 4\n  data-path: [a, b]\n"s,
          "\xEF\xBB\xBFname: é\r\n\r\nargs:\r\n  num_layers: 4 \r\n  data-path:\r\n  - a\r\n  - b"s,
          "---\rname: 'é' # a comment\r--num-layers: \"4\"\rdata_path: [a, b]\r---\r"s,
          "{\n\t\"name\": \"\\u00e9\",\n\t\"args\": {\"num_layers\": 4, \"data_path\": [\"a\",\"b\"]}\n}"s,
      }) {
    EXPECT_EQ(SettingsOf(bytes), "name=é num-layers=4 data-path=a,b") << bytes;
  }
}

TEST(SettingsFileTest, NamesTheLineOfEachFault) {
  EXPECT_THAT(SettingsOf("args:\n  num-layers: 1\n  num_layers: 2"),
              HasSubstr("job.yaml:3: 'num-layers' is already set on line 2"));
  EXPECT_THAT(SettingsOf("a: 1\nb: 2\n c: 3"), HasSubstr("job.yaml:3: This is not valid YAML"));
  EXPECT_THAT(SettingsOf("a: 1\nbf16:\n"), HasSubstr("job.yaml:2: 'bf16' has no value"));
  EXPECT_THAT(SettingsOf("model:\n  a: 1"), HasSubstr("job.yaml:1: 'model' must be a value"));
  EXPECT_THAT(SettingsOf("a: 1\n---\nb: 2"), HasSubstr("job.yaml:3: A second document"));
  EXPECT_THAT(SettingsOf("# a\n, b: 1"), HasSubstr("job.yaml:2: This is not valid YAML"));
  EXPECT_THAT(SettingsOf("args:\n  a: 1\n\tb: 2"),
              HasSubstr("job.yaml:3: This line is indented with a tab"));
  EXPECT_THAT(SettingsOf("just words"), HasSubstr("job.yaml:1: Expected lines"));
}

TEST(SettingsFileTest, RefusesWhatIsTooLargeOrTooDeep) {
  EXPECT_THAT(SettingsOf(std::string(2 << 20, '#')),
              HasSubstr("larger than the limit of 1.00 MiB"));
  EXPECT_THAT(SettingsOf("a: " + std::string(100'000, '[')), HasSubstr("not valid YAML"));
  EXPECT_THAT(SettingsOf("a: &a " + std::string(400'000, 'x') + "\nb: [*a, *a, *a]"),
              HasSubstr("more than 1 MiB"));
  EXPECT_THAT(SettingsOf("args: &a {b: *a}"), HasSubstr("'b' must be a value"));
  EXPECT_TRUE(absl::IsOutOfRange(ReadSettingsFile("/dev/zero").status()));
}

}  // namespace
}  // namespace ballast::formats
