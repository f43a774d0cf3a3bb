#include <fstream>
#include <iterator>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/publisher.h"
#include "formats/checkpoint/reader.h"
#include "formats/checkpoint/start.h"
#include "layout/digest.h"
#include "plan/config/optimizer.h"
#include "tests/support/scratch_folder.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename Number>
SliceSource SourceOf(Slice slice, const std::vector<Number>& numbers) {
  slice.count = std::ssize(numbers);
  const std::string bytes(reinterpret_cast<const char*>(numbers.data()), slice.bytes());
  return {slice, [bytes](std::string& scratch) -> std::string_view { return scratch = bytes; }};
}

class CheckpointTest : public ::testing::Test {
 protected:
  // The tensor w = 0, 1, 2, 3, 4 from two ranks, with first moments in 8 bits.
  absl::StatusOr<fs::path> Save(Publisher& publisher, int attempt, int64_t iteration) const {
    const fs::path staging = StagingFolder(save(), "j1", attempt, iteration);
    std::error_code ignored;
    fs::create_directory(staging, ignored);
    v1::CheckpointManifest manifest;
    manifest.set_job_id("j1");
    manifest.set_attempt(attempt);
    manifest.mutable_progress()->set_iteration(iteration);
    manifest.mutable_args()->set_global_batch_size(1);
    manifest.set_weights_digest(
        DigestText(layout::DigestOf("w", 0, std::vector<float>{0, 1, 2, 3, 4})));
    const auto write = [&](const char* name, std::vector<SliceSource> sources) {
      return WriteSliceFile(staging / name, std::move(sources), [] {})
          .value_or(v1::CheckpointManifest::File());
    };
    *manifest.add_files() =
        write("a.safetensors", {SourceOf<float>({"master", "w", 0}, {0, 1, 2})});
    *manifest.add_files() = write("b.safetensors", {SourceOf<float>({"master", "w", 3}, {3, 4})});
    // Level 1016 is 1.0, and each 8 more double it. The second block begins at the third element.
    *manifest.add_optimizer_files() = write(
        "c.safetensors",
        {SourceOf<uint8_t>({"exp_avg", "w", 0, 0, SliceType::kU8}, {16, 0x80 | 28, 16, 0, 8}),
         SourceOf<int16_t>({"exp_avg_bases", "w", 0, 0, SliceType::kI16, 126}, {1000, 1016})});
    return publisher.Publish(manifest);
  }

  fs::path save() const { return folder_.path() / "save"; }

 private:
  ScratchFolder folder_;
};

std::string Content(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST_F(CheckpointTest, AReaderJoinsSlicesAndOpensOnlyWhatItNeeds) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  const fs::path path = Save(publisher, 1, 7).value();
  std::vector<float> values(3);
  ASSERT_TRUE(Reader::Open(path)->Read(kMasters, "w", 1, values).ok());
  EXPECT_THAT(values, ElementsAre(1, 2, 3));
  values.resize(5);
  ASSERT_TRUE(Reader::Open(path)->Read(kExpAvg, "w", 0, values).ok());
  EXPECT_THAT(values, ElementsAre(1, -3, 4, 0, 2));
  EXPECT_THAT(Reader::Open(path)->Read(kMasters, "w", 1, values).message(),
              HasSubstr("another model"));

  fs::remove(path / "a.safetensors");
  values.resize(2);
  EXPECT_TRUE(Reader::Open(path, /*rank=*/1)->Read(kMasters, "w", 3, values).ok());
}

TEST_F(CheckpointTest, TheFirstFileWithASliceSaysWhichArraysThereAre) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  const fs::path path = Save(publisher, 1, 7).value();
  fs::remove(path / "b.safetensors");
  Reader reader = Reader::Open(path).value();
  EXPECT_FALSE(reader.Holds(kEma).value());
  EXPECT_TRUE(reader.Holds(kMasters).value());
  EXPECT_TRUE(reader.Holds(kExpAvg).value());
  EXPECT_FALSE(reader.Holds(kExpAvgSq).value());
  EXPECT_TRUE(absl::IsDataLoss(Reader::Open(path, /*rank=*/1)->Holds(kEma).status()));

  // Now rank 0's file is empty, rank 1's has an EMA, and there are no optimizer files.
  v1::CheckpointManifest manifest = reader.manifest();
  manifest.clear_optimizer_files();
  *manifest.mutable_files(0) = WriteSliceFile(path / "a.safetensors", {}, [] {}).value();
  const std::vector sources = {SourceOf<float>({"master", "w", 0}, {1}),
                               SourceOf<float>({"ema", "w", 0}, {2})};
  *manifest.mutable_files(1) = WriteSliceFile(path / "b.safetensors", sources, [] {}).value();
  std::ofstream(path / kManifestName) << ManifestText(manifest);
  EXPECT_TRUE(Reader::Open(path)->Holds(kEma).value());
  EXPECT_FALSE(Reader::Open(path)->Holds(kExpAvg).value());
}

TEST_F(CheckpointTest, EveryFlippedBitAndEveryCutIsDamage) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  const fs::path path = Save(publisher, 1, 7).value();
  const auto verify = [&path] {
    const absl::StatusOr<Reader> reader = Reader::Open(path);
    return reader.ok() ? reader->Verify() : reader.status();
  };
  for (const fs::directory_entry& file : fs::directory_iterator(path)) {
    const std::string whole = Content(file);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
      for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
        std::ofstream(file.path(), std::ios::binary) << damaged;
        ASSERT_TRUE(absl::IsDataLoss(verify())) << file << " at " << at << ": " << verify();
      }
    }
    std::ofstream(file.path(), std::ios::binary) << whole;
    ASSERT_TRUE(verify().ok());
  }
}

TEST_F(CheckpointTest, ANewerFormatIsNotMistakenForDamage) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  const fs::path path = Save(publisher, 1, 7).value();
  std::string text = R"({"format_version": 99, "files": 5, "manifest_crc32c": "00000000"})";
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(text));
  std::ofstream(path / kManifestName)
      << absl::StrReplaceAll(text, {{"00000000", absl::StrFormat("%08x", checksum)}});
  const absl::Status status = ReadManifest(path).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status.message(), HasSubstr("Upgrade Ballast"));
}

TEST_F(CheckpointTest, AnEarlierAttemptCanNeitherPublishNorPruneNorComeBack) {
  Publisher first = Publisher::Claim(save(), "j1", 1).value();
  ASSERT_TRUE(Save(first, 1, 1).ok() && Save(first, 1, 2).ok());
  EXPECT_THAT(Publisher::Claim(save(), "j2", 1).status().message(), HasSubstr("Job j1 is saving"));
  Publisher second = Publisher::Claim(save(), "j1", 2).value();
  EXPECT_FALSE(Save(first, 1, 3).ok());
  EXPECT_FALSE(first.Prune(1, false).ok());
  EXPECT_FALSE(first.Track(1).ok());
  EXPECT_FALSE(Publisher::Claim(save(), "j1", 1).ok());
  EXPECT_EQ(ListCheckpoints(save())->size(), 2);

  ASSERT_TRUE(Save(second, 2, 3).ok());
  second.Release();
  EXPECT_THAT(ChooseStart({.save = save(), .job_id = "j1", .attempt = 1}).status().message(),
              HasSubstr("A later attempt"));
  EXPECT_EQ(ChooseStart({.save = save(), .job_id = "j1", .attempt = 3})->candidates.size(), 3);
}

TEST_F(CheckpointTest, AClaimIsRenewedInAFolderThatIsMadeAgain) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  ASSERT_TRUE(Save(publisher, 1, 1).ok() && publisher.Prune(1, false).ok());
  fs::remove_all(save());
  EXPECT_TRUE(publisher.Renew().ok());
  EXPECT_FALSE(fs::exists(save()));  // It may be a mount that comes back.
  fs::create_directory(save());
  ASSERT_TRUE(publisher.Renew().ok());
  EXPECT_TRUE(Save(publisher, 1, 2).ok() && publisher.Prune(1, false).ok());
  EXPECT_THAT(*ListCheckpoints(save()), ElementsAre(save() / "iter_0000002"));
}

TEST_F(CheckpointTest, AReplacedAttemptCannotRenewItsClaim) {
  Publisher first = Publisher::Claim(save(), "j1", 1).value();
  Publisher second = Publisher::Claim(save(), "j1", 2).value();
  EXPECT_TRUE(absl::IsAborted(first.Renew()));
  ASSERT_TRUE(Save(second, 2, 1).ok());
  second.Release();
  EXPECT_TRUE(absl::IsAborted(first.Renew()));
  EXPECT_FALSE(Save(first, 1, 2).ok());
}

TEST_F(CheckpointTest, PruningCountsOnlyTheCheckpointsThatAreThere) {
  Publisher publisher = Publisher::Claim(save(), "j1", 1).value();
  for (const int step : {1, 2, 3})
    ASSERT_TRUE(Save(publisher, 1, step).ok() && publisher.Prune(3, false).ok());
  fs::remove_all(save() / "iter_0000003");
  ASSERT_TRUE(Save(publisher, 1, 4).ok() && publisher.Prune(3, false).ok());
  EXPECT_EQ(ListCheckpoints(save())->size(), 3);
}

// A 4 x 6 matrix, whose columns two ranks share. Rank 1's shard starts within a row.
TEST(TensorIndexTest, NamesTheRanksThatHoldAnElement) {
  const std::vector<SliceSource> left = {
      {{.kind = "master", .name = "w", .count = 12, .width = 3, .stride = 6}}};
  const std::vector<SliceSource> right = {
      {{.kind = "master", .name = "w", .first = 4, .count = 2}},
      {{.kind = "master", .name = "w", .first = 9, .count = 6, .width = 3, .stride = 6}}};
  v1::CheckpointIndex whole;
  ASSERT_TRUE(whole.ParseFromString(IndexOfRank(0, left).SerializeAsString() +
                                    IndexOfRank(1, right).SerializeAsString()));
  const TensorIndex index(whole);
  std::string holders;
  for (int element = 0; element < 24; ++element) {
    const std::vector<int> ranks = index.RanksWith("w", element);
    holders += ranks.size() == 1 ? static_cast<char>('0' + ranks.front()) : '.';
  }
  EXPECT_EQ(holders, "000.11000111000111000...");
}

}  // namespace
}  // namespace ballast::checkpoint
