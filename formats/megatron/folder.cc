#include "formats/megatron/folder.h"

#include <algorithm>
#include <array>
#include <string>

#include "formats/files/text_file.h"

namespace ballast::megatron {

namespace fs = std::filesystem;

bool IsCheckpoint(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
  if (folder.empty() || has("manifest.json")) return false;
  if (std::ranges::any_of(std::array{"mp_rank_00", "mp_rank_00_000", "mp_rank_00_000_000",
                                     "common.pt", "__0_0.distcp"},
                          has)) {
    return true;
  }
  // It may have lost those. But anyone may keep a metadata file beside the iter_ folders.
  const std::string name = (folder / "").parent_path().filename();
  return (name.starts_with("iter_") || name == "release") &&
         !FilesOf(folder).value_or(std::vector<fs::path>()).empty();
}

absl::StatusOr<std::vector<fs::path>> FilesOf(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name.native().starts_with("mp_rank_")) {
      files.insert(files.end(), {name / kRankFileName, name / kDistributedStateName});
    } else if (name.extension() == ".distcp" || name == kMetadataName || name == "common.pt" ||
               name == "metadata.json") {
      files.push_back(name);
    }
  }
  if (error) return formats::FileError(folder, error.value());
  std::erase_if(files,
                [&](const fs::path& file) { return !fs::is_regular_file(folder / file, ignored); });
  std::ranges::sort(files);
  return files;
}

}  // namespace ballast::megatron
