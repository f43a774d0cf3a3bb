#include "formats/files/text_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "formats/files/text_stream.h"
#include "tests/support/scratch_folder.h"

namespace ballast::formats {
namespace {

using ::testing::HasSubstr;
using namespace std::string_literals;

// Returns the text of a file with these bytes, read `block` bytes at a time, or the error.
std::string Streamed(const std::string& bytes, size_t block) {
  const ScratchFolder folder;
  TextStream stream = TextStream::Open(folder.Write("t", bytes)).value();
  std::string text;
  while (!stream.at_end()) {
    const absl::Status status = stream.Read(block, text);
    if (!status.ok()) return std::string(status.message());
  }
  return text;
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

TEST(TextStreamTest, AReadMayEndInsideACharacter) {
  for (size_t block = 4; block <= 16; ++block) {
    EXPECT_EQ(Streamed("\xFF\xFE\x3D\xD8\x00\xDEx\0\x3D\xD8\x00\xDE\r\0\n\0"s, block), "😀x😀\n");
    EXPECT_EQ(Streamed("\xFE\xFF\xD8\x3D\xDE\x00\0x\xD8\x3D\xDE\x00\0\r\0\n"s, block), "😀x😀\n");
    // An odd length, half a surrogate pair at the end, and each half alone within the text.
    for (const std::string& broken :
         {"\xFF\xFEx\0y"s, "\xFF\xFE\x3D\xD8"s, "\xFF\xFE\x3D\xD8x\0"s, "\xFF\xFE\x00\xDEx\0"s}) {
      EXPECT_THAT(Streamed(broken, block), HasSubstr("starts like UTF-16 but is not")) << block;
    }
  }
}

}  // namespace
}  // namespace ballast::formats
