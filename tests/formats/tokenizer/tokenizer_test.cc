#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "formats/tokenizer/save.h"
#include "formats/tokenizer/tokenizer.h"
#include "tests/support/scratch_folder.h"

namespace ballast::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kModel = R"("model": {"type": "BPE", "byte_fallback": true,
  "vocab": {"a": 0, "b": 1, "▁": 2, "aa": 3, "ab": 4, "▁a": 5, "<0xC3>": 6, "<0xA9>": 7, "</s>": 8},
  "merges": ["a b", ["a", "a"], "▁ a"]})";

class TokenizerTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<Tokenizer>> Open(std::string_view json) {
    patch = FindTokenizer(folder.Write("tokenizer.json", json)).value();
    return OpenTokenizer(patch);
  }

  static std::vector<int32_t> IdsOf(const Tokenizer& tokenizer, std::string_view text) {
    std::vector<int32_t> ids;
    EXPECT_TRUE(tokenizer.Encode(text, ids).ok());
    return ids;
  }

  std::unique_ptr<Tokenizer> SavedAndOpened() const {
    const ScratchFolder out;
    EXPECT_TRUE(WriteNamedFiles(SaveTokenizer(patch).value().files, out.path()).ok());
    return OpenTokenizer(FindTokenizer(out.path()).value()).value();
  }

  ScratchFolder folder;
  v1::TokenizerPatch patch;
};

TEST_F(TokenizerTest, MergesByRankAndThenFromTheLeft) {
  const auto tokenizer = Open(absl::StrCat("{", kModel, "}")).value();
  EXPECT_THAT(IdsOf(*tokenizer, "aab"), ElementsAre(0, 4));
  EXPECT_THAT(IdsOf(*tokenizer, "aaa"), ElementsAre(3, 0));
  EXPECT_EQ(IdsOf(*tokenizer, std::string(1 << 20, 'a')), std::vector(1 << 19, 3));
}

TEST_F(TokenizerTest, DecodesMarksAndBytes) {
  const auto tokenizer = Open(absl::StrCat("{", kModel, R"(,
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
    "decoder": {"type": "Metaspace", "replacement": "▁"}})"))
                             .value();
  const std::vector<int32_t> ids = IdsOf(*tokenizer, "a é");
  EXPECT_THAT(ids, ElementsAre(5, 2, 6, 7));
  EXPECT_EQ(tokenizer->Decode(ids), "a é");
  EXPECT_EQ(tokenizer->Decode(std::vector{0, 99, -1, 6}), "a\xC3");
}

TEST_F(TokenizerTest, TheEndOfADocumentComesFromTheMostSpecificPlace) {
  const auto end = [this] {
    return Open(absl::StrCat("{", kModel, "}")).value()->end_of_document();
  };
  EXPECT_EQ(end(), 8);
  folder.Write("config.json", R"({"eos_token_id": [4, 8]})");
  EXPECT_EQ(end(), 4);
  folder.Write("special_tokens_map.json", R"({"eos_token": {"content": "aa"}})");
  EXPECT_EQ(end(), 3);
  folder.Write("tokenizer_config.json", R"({"eos_token": "<end>", "added_tokens_decoder":
    {"11": {"content": "<end>", "special": true}}})");
  EXPECT_EQ(end(), 11);
  patch.set_end_of_document(1);
  const auto saved = SavedAndOpened();
  EXPECT_EQ(saved->end_of_document(), 1);
  EXPECT_EQ(saved->vocabulary_size(), 12);
}

TEST_F(TokenizerTest, BytesAreSavedAsATokenizerWithTheSameIds) {
  patch.set_type("ByteTokenizer");
  const auto saved = SavedAndOpened();
  EXPECT_THAT(IdsOf(*saved, "a \n\x7Fí"), ElementsAre(97, 32, 10, 127, 0xC3, 0xAD));
  EXPECT_EQ(saved->Decode(std::vector{97, 32, 0xC3, 0xAD}), "a í");
  EXPECT_EQ(saved->end_of_document(), 256);
  EXPECT_EQ(saved->vocabulary_size(), 257);
}

TEST_F(TokenizerTest, RefusesByNameWhatItLacks) {
  const auto with = [](std::string_view step) { return absl::StrCat("{", kModel, ",", step, "}"); };
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model": {"type": "WordPiece"}})", "the model 'WordPiece'"},
      {R"({"model": {"type": "BPE", "dropout": 0.1}})", "'dropout'"},
      {R"({"model": {"vocab": {"a": -1}, "merges": []}})", "no whole number"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})", "merges 'a' and 'a'"},
      {"{\n\"model\": ", "line 2"},
      {with(R"("normalizer": {"type": "Precompiled"})"), "the normalizer 'Precompiled'"},
      {with(R"("pre_tokenizer": {"type": "Whitespace"})"), "the pre-tokenizer 'Whitespace'"},
      {with(R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated",
               "pattern": {"Regex": "(a"}})"),
       "the pattern '(a'"},
      {with(R"("decoder": {"type": "CTC"})"), "the decoder 'CTC'"}};
  for (const auto& [json, message] : cases) {
    EXPECT_THAT(std::string(Open(json).status().message()), HasSubstr(message));
  }
  const auto tiktoken = OpenTokenizer(FindTokenizer(folder.Write("t.model", "IQ== 0\n")).value());
  EXPECT_THAT(std::string(tiktoken.status().message()), HasSubstr("not a SentencePiece model"));
  EXPECT_TRUE(absl::IsNotFound(FindTokenizer(folder.path() / "absent").status()));
}

}  // namespace
}  // namespace ballast::formats
