#include <map>
#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/status/status_macros.h"
#include "data/blend.h"
#include "data/dataset.h"
#include "data/sample_order.h"
#include "plan/data.h"
#include "preflight/roots.h"
#include "tests/support/scratch_folder.h"

namespace ballast::data {
namespace {

using preflight::Roots;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Ids = std::vector<int64_t>;

template <typename Value>
void Append(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Megatron's layout, with one sequence in each document.
template <typename Id>
std::pair<std::string, std::string> IndexAndData(uint8_t type, const std::vector<Ids>& documents) {
  std::string index("MMIDIDX\0\0", 9);
  std::string data;
  Append<uint64_t>(index, 1);
  Append(index, type);
  Append<uint64_t>(index, documents.size());
  Append<uint64_t>(index, documents.size() + 1);
  for (const Ids& ids : documents) Append(index, static_cast<int32_t>(ids.size()));
  for (const Ids& ids : documents) {
    Append<int64_t>(index, std::ssize(data));
    for (const int64_t id : ids) Append(data, static_cast<Id>(id));
  }
  for (int64_t i = 0; i <= std::ssize(documents); ++i) Append(index, i);
  return {index, data};
}

class DatasetTest : public ::testing::Test {
 protected:
  DatasetTest() {
    args.set_split("1");
    tokenizer.set_type("ByteTokenizer");
    tokenizer.set_vocab_size(257);
  }

  absl::StatusOr<Dataset> OpenJob(const v1::Args& job) const {
    ABSL_ASSIGN_OR_RETURN(DataConfig config, plan::DataConfigOf(job, tokenizer));
    config.checks_whole_index = checks_whole_index;
    return Dataset::Open(config);
  }

  absl::StatusOr<Dataset> Open(const std::string& path) {
    args.clear_data_path();
    args.add_data_path(path);
    return OpenJob(args);
  }

  std::string ErrorOf(const std::string& path) {
    return std::string(Open(path).status().message());
  }

  // With a sample as long as the data, the one sample is all of it.
  Ids Everything(const std::string& path) {
    Ids ids(Open(path).value().TokensIn(layout::kTrain));
    args.set_seq_length(static_cast<int32_t>(ids.size()) - 1);
    EXPECT_TRUE(Open(path)->ReadSample(layout::kTrain, 0, ids).ok());
    return ids;
  }

  std::string WritePair(const std::pair<std::string, std::string>& files) const {
    folder.Write("d.idx", files.first);
    folder.Write("d.bin", files.second);
    return folder.path() / "d";
  }

  ScratchFolder folder;
  bool checks_whole_index = true;
  v1::Args args;
  v1::TokenizerPatch tokenizer;
};

TEST_F(DatasetTest, ReadsIndexedIdsOnBothSidesOf16Bits) {
  tokenizer.set_vocab_size(70001);
  const auto narrow = IndexAndData<uint16_t>(8, {{1, 2, 65535}, {4, 5}});
  ASSERT_EQ(narrow.first.size(), 82);
  EXPECT_THAT(Everything(WritePair(narrow)), ElementsAre(1, 2, 65535, 4, 5));
  const std::string wide = WritePair(IndexAndData<int32_t>(4, {{65535}, {}, {65536, 70000}}));
  EXPECT_THAT(Everything(wide + ".bin"), ElementsAre(65535, 65536, 70000));
  tokenizer.set_vocab_size(70000);
  EXPECT_THAT(ErrorOf(wide), AllOf(HasSubstr("Token 2 of"), HasSubstr("has id 70000")));
}

TEST_F(DatasetTest, NamesEveryTruncationOfEitherFile) {
  const auto [index, data] = IndexAndData<uint16_t>(8, {{1, 2, 3}, {4, 5}});
  for (size_t size = 0; size < index.size(); ++size) {
    EXPECT_THAT(ErrorOf(WritePair({index.substr(0, size), data})), HasSubstr("d.idx")) << size;
  }
  EXPECT_THAT(ErrorOf(WritePair({index, data.substr(2)})),
              HasSubstr("describes 10 bytes, but the .bin file has 8"));
  for (size_t at = 0; at < index.size(); ++at) {
    std::string flipped = index;
    flipped[at] = static_cast<char>(flipped[at] ^ 0x80);
    EXPECT_THAT(ErrorOf(WritePair({flipped, data})), HasSubstr("d.idx")) << at;
  }
  std::filesystem::remove(folder.path() / "d.idx");
  EXPECT_THAT(ErrorOf(folder.path() / "d"), HasSubstr("d.idx': No such file"));
}

TEST_F(DatasetTest, ARankThatDoesNotScanTheIndexStillReadsNoWrongToken) {
  checks_whole_index = false;
  args.set_seq_length(4);
  const auto [index, data] = IndexAndData<uint16_t>(8, {{1, 2, 3}, {4, 5}});
  for (size_t at = 0; at < index.size(); ++at) {
    std::string flipped = index;
    flipped[at] = static_cast<char>(flipped[at] ^ 0x80);
    const absl::StatusOr<Dataset> dataset = Open(WritePair({flipped, data}));
    Ids ids(5);
    if (dataset.ok() && dataset->ReadSample(layout::kTrain, 0, ids).ok()) {
      EXPECT_THAT(ids, testing::AnyOf(ElementsAre(1, 2, 3, 4, 5), ElementsAre(4, 5, 1, 2, 3)))
          << at;
    }
  }
}

TEST_F(DatasetTest, ReadsAnIndexWhoseDocumentTableIsOnlyZero) {
  auto [index, data] = IndexAndData<uint16_t>(8, {{1, 2, 3}, {4, 5}});
  constexpr size_t kDocumentCountAt = 26;
  index[kDocumentCountAt] = 1;
  index.resize(index.size() - 2 * sizeof(int64_t));
  EXPECT_THAT(Everything(WritePair({index, data})), testing::UnorderedElementsAre(1, 2, 3, 4, 5));
}

TEST_F(DatasetTest, SplitsIndexedDataBySequenceAndTextByToken) {
  args.set_split("2,1,1");
  // The bounds are 5 and 7.5 of 10 sequences, and a half rounds to even.
  const auto indexed = Open(WritePair(IndexAndData<uint16_t>(8, std::vector<Ids>(10, {1, 2, 3}))));
  EXPECT_EQ(indexed->TokensIn(layout::kValidation), 9);
  EXPECT_EQ(indexed->TokensIn(layout::kTest), 6);
  args.set_seq_length(2);
  Ids ids(3);
  ASSERT_TRUE(
      Open(folder.Write("t", "aaaaaabbbccc"))->ReadSample(layout::kValidation, 5, ids).ok());
  EXPECT_THAT(ids, ElementsAre('b', 'b', 'b'));
}

TEST_F(DatasetTest, ReadsTextAndJsonLinesHoweverTheyWereSaved) {
  EXPECT_THAT(Everything(folder.Write("t.txt", "\xEF\xBB\xBFx\r\né\xFF")),
              ElementsAre('x', '\n', 0xC3, 0xA9, 0xFF));
  EXPECT_THAT(Everything(folder.Write("t.jsonl", "{\"text\": \"a\\n\"}\r\n\r\n{\"text\": \"é\"}")),
              ElementsAre('a', '\n', 256, 0xC3, 0xA9, 256));
  tokenizer.set_type("NullTokenizer");
  tokenizer.set_vocab_size(10);
  EXPECT_THAT(Everything(folder.Write("n.jsonl", R"({"text": " 3  8"})")), ElementsAre(3, 8, 9));
}

TEST_F(DatasetTest, RefusesWhatIsNotTextByName) {
  EXPECT_THAT(ErrorOf(folder.Write("a.jsonl", "{\"text\": \"a\"}\n\n{\"text\": ")),
              HasSubstr("a.jsonl', line 3: This is not JSON"));
  EXPECT_THAT(ErrorOf(folder.Write("b.jsonl", R"({"body": "a"})")),
              HasSubstr(R"(no "text" string)"));
  EXPECT_THAT(ErrorOf(folder.Write("c.gz", "\x1F\x8Bxyz")), HasSubstr("c.gz' is binary"));
  EXPECT_THAT(ErrorOf(folder.Write("ids", std::string("a\0b\0", 4))), HasSubstr("is binary"));
  EXPECT_EQ(ErrorOf(folder.Write("stray", std::string(200, 'a') + '\0')), "");
  EXPECT_THAT(ErrorOf(folder.path()), HasSubstr("is not a file"));
  EXPECT_TRUE(absl::IsNotFound(Open(folder.path() / "nothing").status()));
  tokenizer.set_type("NullTokenizer");
  EXPECT_THAT(ErrorOf(folder.Write("d.txt", "1 two")), HasSubstr("'two' is not a token id"));
}

TEST_F(DatasetTest, BlendsByWeightOrElseByLength) {
  const std::string a = folder.Write("a", std::string(31, 'a'));
  const std::string b = folder.Write("b", std::string(11, 'b'));
  args.set_seq_length(1);
  const auto order = [this](const std::vector<std::string>& words) {
    args.mutable_data_path()->Assign(words.begin(), words.end());
    const absl::StatusOr<Dataset> dataset = OpenJob(args);
    if (!dataset.ok()) return std::string(dataset.status().message());
    std::string letters;
    Ids ids(2);
    for (int n = 0; n < 8 && dataset->ReadSample(layout::kTrain, n, ids).ok(); ++n) {
      letters += static_cast<char>(ids[0]);
    }
    return letters;
  };
  EXPECT_EQ(order({a, b}), "abaaabaa");
  EXPECT_EQ(order({"0.25", a, "7.5e-1", b}), "babbabbb");
  EXPECT_THAT(order({"1", a, b}), HasSubstr("the number '1' out of place"));
  EXPECT_THAT(order({"1", a, "0", b}), HasSubstr("the weight '0'"));
}

TEST_F(DatasetTest, OneSourceGivesTheSameSamplesHoweverItIsNamed) {
  const std::string text = "abcdefghijklmnopqrstuvwxyz";
  const std::string path = folder.Write("t", text);
  args.set_seq_length(1);
  v1::Args weighted = args;
  weighted.add_data_path("3");
  weighted.add_data_path(path);
  v1::Args apart = args;
  apart.add_train_data_path(path);
  apart.add_valid_data_path(folder.Write("v", "12"));
  args.add_data_path(path);
  const auto key = layout::RandomKey{1234}.With("data").With("training");
  Ids ids(2);
  for (const v1::Args& job : {args, weighted, apart}) {
    const absl::StatusOr<Dataset> dataset = OpenJob(job);
    for (int n = 0; n < 60; ++n) {
      ASSERT_TRUE(dataset->ReadSample(layout::kTrain, n, ids).ok());
      ASSERT_EQ(ids[0], text[SampleStart(key, 26, 1, n)]);
    }
    EXPECT_FALSE(dataset->HasSamples(layout::kTest));
  }
  ASSERT_TRUE(OpenJob(apart)->ReadSample(layout::kValidation, 9, ids).ok());
  EXPECT_THAT(ids, ElementsAre('1', '2'));
  EXPECT_THAT(Roots::Open({folder.path()})->Check(weighted), ::testing::IsEmpty());
}

TEST_F(DatasetTest, RootsCoverTheFilesThatAFlagOnlyImplies) {
  const ScratchFolder outside;
  const std::string secret = outside.Write("secret", "");
  for (const char* name : {"tokenizer_config.json", "pair.idx"}) {
    std::filesystem::create_symlink(secret, folder.path() / name);
  }
  args.set_tokenizer_model(folder.Write("tokenizer.json", ""));
  args.set_load(folder.path().string());
  args.add_test_data_path("2");
  args.add_test_data_path((folder.path() / "pair").string());
  EXPECT_EQ(Roots::Open({folder.path()})->Check(args).size(), 3);
  Roots anywhere;
  EXPECT_EQ(anywhere.Check(args).size(), 0);
  anywhere.AddSecret(secret);
  EXPECT_EQ(anywhere.Check(args).size(), 2);
}

TEST(BlendTest, FollowsMegatronsRuleForEver) {
  const Blend published(std::vector<double>{2, 1, 1});
  Ids sources;
  for (int n = 0; n < 8; ++n) sources.push_back(published.At(n).source);
  EXPECT_THAT(sources, ElementsAre(0, 1, 2, 0, 0, 1, 2, 0));

  // Sixteenths, so that the rule is exact in floating point.
  const std::vector<double> weights = {1. / 16, 7. / 16, 3. / 16, 5. / 16};
  const Blend blend(weights);
  std::vector<double> taken(weights.size());
  for (int n = 0; n < 200; ++n) {
    const auto owed = [&](int i) { return weights[i] * std::max(n, 1) - taken[i]; };
    const int source = std::ranges::max({0, 1, 2, 3}, {}, owed);
    ASSERT_EQ(blend.At(n).source, source) << n;
    ASSERT_EQ(blend.At(n).sample, taken[source]++) << n;
  }
  EXPECT_EQ(blend.At(int64_t{16} << 40).sample, int64_t{1} << 40);
}

TEST(BlendTest, RoundsAwkwardWeightsButStarvesNoSource) {
  const Blend blend(std::vector<double>{0.31415926, 0.68584074, 1e-12});
  std::map<int, int64_t> taken;
  for (int64_t n = 0; n < 1'000'000; ++n) {
    const Blend::Draw draw = blend.At(n);
    ASSERT_EQ(draw.sample, taken[draw.source]++) << n;
  }
  EXPECT_NEAR(taken[0], 314'159, 10);
  EXPECT_GT(taken[2], 0);
}

TEST(SampleOrderTest, EachEpochTilesTheTokensInAnOrderOfItsOwn) {
  constexpr int64_t kLength = 4;
  for (const int64_t tokens : {5, 8, 9, 65, 68, 1003}) {
    const int64_t per_epoch = (tokens - 1) / kLength;
    std::set<Ids> orders;
    for (int64_t epoch = 0; epoch < 5; ++epoch) {
      Ids starts(per_epoch);
      for (int64_t i = 0; i < per_epoch; ++i) {
        starts[i] = SampleStart({7}, tokens, kLength, epoch * per_epoch + i);
      }
      orders.insert(starts);
      std::ranges::sort(starts);
      for (int64_t i = 1; i < per_epoch; ++i) ASSERT_EQ(starts[i], starts[i - 1] + kLength);
      ASSERT_GE(starts.front(), 0);
      ASSERT_LT(starts.back() + kLength, tokens);
    }
    EXPECT_TRUE(per_epoch < 16 || orders.size() == 5) << tokens;
  }
}

}  // namespace
}  // namespace ballast::data
