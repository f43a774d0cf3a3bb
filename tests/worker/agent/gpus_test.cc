#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/gpu_lists.h"
#include "tests/support/scratch_folder.h"
#include "worker/agent/gpu_pool.h"
#include "worker/agent/gpus.h"
#include "worker/agent/machine.h"

namespace ballast::agent {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

v1::WorkerSettings Settings(const std::string& device, int slots = 0) {
  v1::WorkerSettings settings;
  if (!device.empty()) settings.set_device(device);
  if (slots > 0) settings.set_slots(slots);
  return settings;
}

v1::Gpus Three() { return GpusOf({80, 40, 20}); }
v1::Gpus None() { return GpusOf({}); }
v1::Gpus NotAsked() {
  ADD_FAILURE() << "A trainer was started.";
  return {};
}

TEST(GpusTest, NoTrainerIsStartedWithoutADriverOrUnderDeviceCpu) {
  EXPECT_EQ(ChooseSlots(Settings(""), false, NotAsked)->count, 1);
  EXPECT_EQ(ChooseSlots(Settings("cpu", 5), true, NotAsked)->count, 5);
}

TEST(GpusTest, EachSlotHasAGpuOrNoneHas) {
  const Slots all = *ChooseSlots(Settings(""), true, Three);
  EXPECT_EQ(all.count, 3);
  EXPECT_EQ(all.smallest_gpu->memory_bytes(), 20);
  EXPECT_EQ(ChooseSlots(Settings("cuda", 2), false, Three)->smallest_gpu->memory_bytes(), 40);

  const Slots too_many = *ChooseSlots(Settings("", 4), true, Three);
  EXPECT_EQ(too_many.count, 4);
  EXPECT_FALSE(too_many.smallest_gpu);
  EXPECT_THAT(too_many.why_no_gpus, HasSubstr("--slots is 4 for 3 GPUs"));
  const Slots cpu_trainer = *ChooseSlots(Settings(""), true, None);
  EXPECT_EQ(cpu_trainer.count, 1);
  EXPECT_EQ(cpu_trainer.why_no_gpus, "No CUDA.");

  EXPECT_TRUE(absl::IsInvalidArgument(ChooseSlots(Settings("cuda", 4), true, Three).status()));
  EXPECT_THAT(ChooseSlots(Settings("cuda"), true, None).status().message(), HasSubstr("No CUDA."));
}

TEST(GpusTest, ATrainerThatDiesOrHangsHasNone) {
  EXPECT_THAT(QueryGpus({"/bin/sh", "-c", "echo no libcuda >&2; exit 7"}).why_none(),
              AllOf(HasSubstr("status 7"), HasSubstr("no libcuda")));
  EXPECT_THAT(QueryGpus({"/bin/sleep", "600"}, absl::Milliseconds(200)).why_none(),
              HasSubstr("within 0.2 s"));
}

TEST(GpusTest, TheDriverShowsAsEitherOfTwoDevices) {
  for (const char* device : {"dev/nvidiactl", "dev/dxg"}) {
    const ScratchFolder root;
    std::filesystem::create_directory(root.path() / "dev");
    EXPECT_FALSE(HasGpuDriver(root.path()));
    root.Write(device, "");
    EXPECT_TRUE(HasGpuDriver(root.path()));
  }
}

TEST(GpusTest, AGpuIsGivenOutAgainOnlyOnceItIsReleased) {
  GpuPool pool(2);
  EXPECT_EQ(pool.Take(), 0);
  EXPECT_EQ(pool.Take(), 1);
  const std::jthread trainer([&pool] { pool.Release(1); });
  EXPECT_EQ(pool.Take(absl::Now() + absl::Minutes(1)), 1);
  EXPECT_EQ(pool.Take(absl::Now() + absl::Milliseconds(1)), std::nullopt);
  pool.Close();
  EXPECT_EQ(pool.Take(absl::InfiniteFuture()), std::nullopt);
  pool.Release(0);
  EXPECT_EQ(pool.Take(), 0);
}

}  // namespace
}  // namespace ballast::agent
