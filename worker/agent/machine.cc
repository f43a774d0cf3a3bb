#include "worker/agent/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <ranges>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text.h"

namespace ballast::agent {
namespace {

namespace fs = std::filesystem;

// The folders of this process's cgroup and those above it, in either version. In a container the
// group's own folder may be mounted as the top, so every level is listed.
std::vector<fs::path> CgroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "0::path" in version 2, and "number:controllers:path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller));
    for (const fs::path& part : fs::path(fields[2]).relative_path())
      folders.push_back(folders.back() / part);
  }
  return folders;
}

int64_t NumberIn(const fs::path& file, int64_t otherwise) {
  int64_t number = 0;
  return std::ifstream(file) >> number ? number : otherwise;
}

}  // namespace

// In a cgroup's files, "max" or -1 means no limit, and so does a missing file.
int UsableCores(const fs::path& root) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : std::thread::hardware_concurrency();
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(1, cores));
}

int64_t UsableMemoryBytes(const fs::path& root) {
  int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t limit = 0; std::ifstream(folder / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::optional<ContainerMemory> ContainerMemory::Find(const fs::path& root) {
  for (const fs::path& folder : CgroupFolders(root, "memory") | std::views::reverse) {
    if (NumberIn(folder / "memory.oom.group", 0) == 1 && NumberIn(folder / "memory.max", 0) > 0)
      return ContainerMemory(folder);
  }
  return std::nullopt;
}

int64_t ContainerMemory::LimitBytes() const { return NumberIn(folder_ / "memory.max", INT64_MAX); }

int64_t ContainerMemory::HeldBytes() const {
  int64_t held = NumberIn(folder_ / "memory.current", 0);
  std::ifstream stat(folder_ / "memory.stat");
  std::string key;
  for (int64_t bytes = 0; stat >> key >> bytes;) {
    if (key == "active_file" || key == "inactive_file" || key == "slab_reclaimable") held -= bytes;
  }
  return held;
}

int64_t ResidentBytes(pid_t pid) {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream(absl::StrCat("/proc/", pid, "/statm")) >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

bool HasGpuDriver(const fs::path& root) {
  std::error_code ignored;
  return fs::exists(root / "dev/nvidiactl", ignored) || fs::exists(root / "dev/dxg", ignored);
}

v1::Facts MachineFacts(int cores, int slots) {
  v1::Facts facts;
  facts.set_threads(std::max(1, cores / slots));
  const bool has_amx = __builtin_cpu_supports("amx-bf16");
  facts.set_bf16_instructions(has_amx);
  // Highway chooses its target with the bf16 dot product only on AMD's CPUs.
  facts.set_multiplies_bf16(has_amx ||
                            (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16")));
  facts.set_cuda_build(BALLAST_CUDA_BUILD != 0);
  return facts;
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return Printable(name.data());
}

}  // namespace ballast::agent
