#include "formats/files/arrow_module.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/strings/str_format.h"
#include "common/process/subprocess.h"
#include "common/text.h"

namespace ballast::formats {

namespace {

std::filesystem::path ModulePath() { return ArrowFolder() / "libballast_arrow.so"; }

}  // namespace

std::filesystem::path ArrowFolder() {
  return OwnExecutable().parent_path().parent_path() / "lib" / "ballast-arrow";
}

int64_t ArrowResidentBytes() {
  constexpr int64_t kCodeAndBuffers = 96 << 20;
  return dlopen(ModulePath().c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr ? kCodeAndBuffers : 0;
}

absl::StatusOr<std::unique_ptr<ByteSource>> OpenIfArrowReads(const std::filesystem::path& path,
                                                             std::string& format) {
  std::string start(10, '\0');
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored))
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start.starts_with("PAR1\x15")) format = "parquet";
  if (start.starts_with("\x28\xB5\x2F\xFD")) format = "zstd";
  if (start.starts_with("BZh") && start.ends_with("1AY&SY")) format = "bz2";
  if (format.empty()) return nullptr;
  static void* const library = dlopen(ModulePath().c_str(), RTLD_NOW);
  if (library == nullptr) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is a %s file, which needs Arrow, and this build cannot load that from %s. Use a full "
        "installation, or convert the file to plain or gzipped JSON Lines.",
        Quoted(path.string()), format, Quoted(ArrowFolder().string())));
  }
  const auto open = reinterpret_cast<OpenWithArrow>(dlsym(library, kOpenWithArrow));
  return std::unique_ptr<ByteSource>(open(path.c_str(), format.c_str()));
}

}  // namespace ballast::formats
