#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <thread>

#include <gtest/gtest.h>

#include "common/system/file_descriptor.h"
#include "preflight/confinement.h"

namespace ballast::preflight {
namespace {

// Landlock binds only the calling thread, and those that it starts.
bool DriverCanNameItsThread(bool uses_gpu, bool& is_confined) {
  bool opened = false;
  std::jthread([&] {
    is_confined = Confine(*Roots::Open({testing::TempDir()}), uses_gpu);
    const std::string name = "/proc/self/task/" + std::to_string(gettid()) + "/comm";
    opened =
        FileDescriptor(open(name.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)).valid();
  }).join();
  return opened;
}

TEST(ConfinementTest, OnlyAGpuRankMayOpenAThreadsNameAsTheDriverDoes) {
  bool is_confined = false;
  EXPECT_TRUE(DriverCanNameItsThread(/*uses_gpu=*/true, is_confined));
  if (!is_confined) GTEST_SKIP() << "This kernel has no Landlock.";
  EXPECT_FALSE(DriverCanNameItsThread(/*uses_gpu=*/false, is_confined));
}

}  // namespace

}  // namespace ballast::preflight
