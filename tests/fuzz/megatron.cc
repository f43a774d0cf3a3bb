#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "formats/megatron/checkpoint.h"
#include "plan/config/optimizer.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
namespace {

std::string LittleEndian(uint64_t number, int width) {
  return {reinterpret_cast<const char*>(&number), static_cast<size_t>(width)};
}

// A ZIP archive of the pickle and a storage of zeros. Its checksums are 0, and so are not checked.
std::string ArchiveAround(std::string_view pickle) {
  const std::string zeros(1 << 14, '\0');
  std::string body;
  std::string directory;
  for (const auto& [name, data] :
       {std::pair<std::string_view, std::string_view>("a/data.pkl", pickle), {"a/data/0", zeros}}) {
    const std::string fields =
        absl::StrCat(std::string(14, '\0'), LittleEndian(data.size(), 4),
                     LittleEndian(data.size(), 4), LittleEndian(name.size(), 4));
    absl::StrAppend(&directory, "PK\1\2", std::string(2, '\0'), fields, std::string(10, '\0'),
                    LittleEndian(body.size(), 4), name);
    absl::StrAppend(&body, "PK\3\4", fields, name, data);
  }
  return absl::StrCat(body, directory, "PK\5\6", LittleEndian(0, 4), LittleEndian(2, 2),
                      LittleEndian(2, 2), LittleEndian(directory.size(), 4),
                      LittleEndian(body.size(), 4), LittleEndian(0, 2));
}

// Each part of the input is a digit that chooses a file, and the file's bytes. A pickle is put in
// an archive, so that a change of its length gets past the ZIP reader.
void WriteMegatronFiles(std::string_view input) {
  constexpr std::array kNames = {"m/.metadata",
                                 "m/__0_0.distcp",
                                 "m/common.pt",
                                 "m/mp_rank_00/model_optim_rng.pt",
                                 "m/mp_rank_00/distrib_optim.pt",
                                 "m/mp_rank_01/model_optim_rng.pt",
                                 "m/mp_rank_00_000/model_optim_rng.pt",
                                 "m/mp_rank_00_001/model_optim_rng.pt"};
  std::filesystem::remove_all(Scratch().path() / "m");
  for (const std::string_view part : absl::StrSplit(input, "\n==\n", absl::SkipEmpty())) {
    const std::filesystem::path name = kNames[static_cast<uint8_t>(part[0]) % kNames.size()];
    const std::string_view bytes = part.substr(1);
    std::filesystem::create_directories(Scratch().path() / name.parent_path());
    const bool is_bare = name.extension() == ".pt" && bytes.starts_with('\x80');
    Scratch().Write(name, is_bare ? ArchiveAround(bytes) : std::string(bytes));
  }
}

}  // namespace

void MegatronCheckpoint(std::string_view input) {
  WriteMegatronFiles(input);
  const auto opened = megatron::Checkpoint::Open(Scratch().path() / "m",
                                                 megatron::Checkpoint::Parts::kWeightsAndOptimizer);
  if (!Accepted(opened.status())) return;
  megatron::Checkpoint& saved = **opened;
  std::ranges::for_each(saved.warnings(), CheckMessage);
  std::ranges::for_each(saved.resume_warnings(), CheckMessage);
  ABSL_CHECK(saved.manifest().parameters() > 0);
  if (!Accepted(saved.CheckFiles())) return;
  Accepted(saved.Verify());
  Accepted(saved.Digest().status());
  std::vector<float> values(2);
  for (const std::string_view kind : {kExpAvg, kExpAvgSq})
    Accepted(saved.Read(kind, "embedding.weight", 1, values));
}

}  // namespace ballast::fuzz
