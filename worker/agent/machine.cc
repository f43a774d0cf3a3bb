#include "worker/agent/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/text.h"

namespace ballast::agent {
namespace {

namespace fs = std::filesystem;

// In a container the group's own folder may be mounted as the top, so every level is tried.
void LowerToLimits(fs::path folder, const fs::path& group, const char* file, int64_t& bytes) {
  const auto lower = [&] {
    // "max", or no file, is no limit.
    if (int64_t limit = 0; std::ifstream(folder / file) >> limit) bytes = std::min(bytes, limit);
  };
  lower();
  for (const fs::path& part : group.relative_path()) {
    folder /= part;
    lower();
  }
}

}  // namespace

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int64_t UsableMemoryBytes(const fs::path& root) {
  int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "0::path" in version 2, and "number:controllers:path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (fields[1].empty()) {
      LowerToLimits(root / "sys/fs/cgroup", fields[2], "memory.max", bytes);
    } else if (std::ranges::count(controllers, "memory") > 0) {
      LowerToLimits(root / "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes", bytes);
    }
  }
  return bytes;
}

v1::Facts MachineFacts(int cores, int slots) {
  v1::Facts facts;
  facts.set_threads(std::max(1, cores / slots));
  facts.set_bf16_instructions(__builtin_cpu_supports("avx512bf16") != 0);
  return facts;
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return Printable(name.data());
}

}  // namespace ballast::agent
