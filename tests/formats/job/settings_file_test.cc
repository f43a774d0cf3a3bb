#include "formats/job/settings_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "formats/files/text_file.h"
#include "tests/support/scratch_folder.h"

namespace ballast::formats {
namespace {

using ::testing::HasSubstr;
using namespace std::string_literals;

// "name=word,word ...", or the error.
std::string Read(const std::string& bytes) {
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
    EXPECT_EQ(Read(bytes), "name=é num-layers=4 data-path=a,b") << bytes;
  }
}

TEST(SettingsFileTest, NamesTheLineOfEachFault) {
  EXPECT_THAT(Read("args:\n  num-layers: 1\n  num_layers: 2"),
              HasSubstr("job.yaml:3: 'num-layers' is already set on line 2"));
  EXPECT_THAT(Read("a: 1\nb: 2\n c: 3"), HasSubstr("job.yaml:3: This is not valid YAML"));
  EXPECT_THAT(Read("a: 1\nbf16:\n"), HasSubstr("job.yaml:2: 'bf16' has no value"));
  EXPECT_THAT(Read("model:\n  a: 1"), HasSubstr("job.yaml:1: 'model' must be a value"));
  EXPECT_THAT(Read("a: 1\n---\nb: 2"), HasSubstr("job.yaml:3: A second document"));
  EXPECT_THAT(Read("# a\n, b: 1"), HasSubstr("job.yaml:2: This is not valid YAML"));
  EXPECT_THAT(Read("just words"), HasSubstr("job.yaml:1: Expected lines"));
}

TEST(SettingsFileTest, RefusesWhatIsTooLargeOrTooDeep) {
  EXPECT_THAT(Read(std::string(2 << 20, '#')), HasSubstr("larger than the limit of 1.00 MiB"));
  EXPECT_THAT(Read("a: " + std::string(100'000, '[')), HasSubstr("not valid YAML"));
  EXPECT_THAT(Read("a: &a " + std::string(400'000, 'x') + "\nb: [*a, *a, *a]"),
              HasSubstr("more than 1 MiB"));
  EXPECT_THAT(Read("args: &a {b: *a}"), HasSubstr("'b' must be a value"));
  EXPECT_TRUE(absl::IsOutOfRange(ReadSettingsFile("/dev/zero").status()));
}

TEST(TextFileTest, DecodesUtf16OfEitherOrder) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& bytes) {
    return ReadTextFile(folder.Write("t", bytes), 99);
  };
  EXPECT_EQ(read("\xFF\xFEx\0\xE9\0\xAC\x20\x3D\xD8\x00\xDE\r\0\n\0"s).value(), "xé€😀\n");
  EXPECT_EQ(read("\xFE\xFF\0x\0\xE9\x20\xAC\xD8\x3D\xDE\x00\0\r"s).value(), "xé€😀\n");
  EXPECT_THAT(read("\xFF\xFE\x3D\xD8"s).status().message(), HasSubstr("Save it as UTF-8"));
}

}  // namespace
}  // namespace ballast::formats
