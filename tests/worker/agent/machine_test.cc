#include "worker/agent/machine.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_folder.h"

namespace ballast::agent {
namespace {

int64_t MemoryWith(std::initializer_list<std::pair<std::string, std::string>> files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.Write(name, text);
  }
  return UsableMemoryBytes(root.path());
}

TEST(MachineTest, MemoryIsTheLeastLimitOnTheWayToTheCgroup) {
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "0::/pod/box\n"},
                        {"sys/fs/cgroup/pod/memory.max", "5000\n"},
                        {"sys/fs/cgroup/pod/box/memory.max", "max\n"},
                        {"sys/fs/cgroup/other/memory.max", "1\n"}}),
            5000);
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "7000\n"}}),
            7000);
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "5:cpu:/a\n4:blkio,memory:/docker/a:b\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n"}}),
            9000);
}

TEST(MachineTest, WithoutALimitMemoryIsTheMachines) {
  std::string label;
  int64_t kibibytes = 0;
  std::ifstream("/proc/meminfo") >> label >> kibibytes;
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "4:memory:/\n"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}}),
            kibibytes * 1024);
}

}  // namespace
}  // namespace ballast::agent
