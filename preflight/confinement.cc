#include "preflight/confinement.h"

#include <fcntl.h>
#include <link.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_split.h"
#include "common/system/file_descriptor.h"
#include "formats/files/arrow_module.h"

namespace ballast::preflight {
namespace {

namespace fs = std::filesystem;

// From linux/landlock.h, which the oldest supported system's headers lack.
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr unsigned kAskForVersion = 1;
constexpr int kPathBeneath = 1;
constexpr uint64_t kExecute = 1;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kReadFile = 1 << 2;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kAllOfVersion2 = (1 << 14) - 1;
constexpr uint64_t kTruncate = 1 << 14;

struct [[gnu::packed]] PathRule {
  uint64_t allowed;
  int32_t parent;
};

// MKL and the resolver load more libraries later, from beside these.
std::set<fs::path> LibraryFolders() {
  std::set<fs::path> folders;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* out) {
        const fs::path path = library->dlpi_name;
        if (path.is_absolute()) static_cast<std::set<fs::path>*>(out)->insert(path.parent_path());
        return 0;
      },
      &folders);
  return folders;
}

template <typename Allow>
void AllowGpus(const Allow& allow, uint64_t everything) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") || name == "infiniband" || name == "gdrdrv" || name == "dxg") {
      allow(entry.path(), kReadFile | kWriteFile | (entry.is_directory(ignored) ? kReadFolder : 0));
    }
  }
  allow("/dev/shm", everything);  // NCCL's links within a machine.
  // The driver names its threads there, and opens their files with O_TRUNC. A rule is bound to an
  // inode, which procfs may replace unless it is held open.
  static const FileDescriptor own_folder(open("/proc/self", O_PATH | O_CLOEXEC));
  allow("/proc/self", kWriteFile | (everything & kTruncate));
  allow("/etc/libibverbs.d", kReadFile | kReadFolder);
  allow("/etc/nccl.conf", kReadFile);
  // NCCL's plug-ins and its picture of the machine. The environment is the operator's.
  for (const char* name : {"LD_LIBRARY_PATH", "NCCL_TOPO_FILE"}) {
    const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    for (const std::string_view path : absl::StrSplit(value != nullptr ? value : "", ':')) {
      if (path.starts_with('/')) allow(path, kReadFile);
    }
  }
}

}  // namespace

bool Confine(const Roots& roots, bool uses_gpu) {
  // Version 1 would forbid the renames between folders by which checkpoints are published.
  const long version = syscall(kCreateRuleset, nullptr, 0, kAskForVersion);
  if (roots.folders().empty() || version < 2) return roots.folders().empty();
  const uint64_t handled = kAllOfVersion2 | (version >= 3 ? kTruncate : 0);
  const FileDescriptor rules(
      static_cast<int>(syscall(kCreateRuleset, &handled, sizeof handled, 0)));
  const auto allow = [&rules](const fs::path& path, uint64_t access) {
    const FileDescriptor place(open(path.c_str(), O_PATH | O_CLOEXEC));
    const PathRule rule{access, place.get()};
    if (place.valid()) syscall(kAddRule, rules.get(), kPathBeneath, &rule, 0);
  };
  for (const fs::path& root : roots.folders()) allow(root, handled & ~kExecute);
  std::set<fs::path> readable = LibraryFolders();
  readable.insert({formats::ArrowFolder(), "/proc", "/sys", "/usr/share/zoneinfo"});
  readable.insert({"/usr/lib", "/usr/lib64"});  // iconv loads its converters from there.
  for (const fs::path& folder : readable) allow(folder, kReadFile | kReadFolder);
  for (const char* file :
       {"/dev/urandom", "/etc/gai.conf", "/etc/host.conf", "/etc/hosts", "/etc/ld.so.cache",
        "/etc/localtime", "/etc/nsswitch.conf", "/etc/resolv.conf"}) {
    allow(file, kReadFile);
  }
  if (uses_gpu) AllowGpus(allow, handled & ~kExecute);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return syscall(kRestrictSelf, rules.get(), 0) == 0;
}

}  // namespace ballast::preflight
