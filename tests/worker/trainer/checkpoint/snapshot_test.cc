#include <cstring>

#include <gtest/gtest.h>

#include "tests/support/engine/small_moe.h"
#include "worker/trainer/checkpoint/restore.h"
#include "worker/trainer/checkpoint/snapshot.h"

namespace ballast::trainer {
namespace {

// By kind and name. In fp32 and on one rank, each slice is a whole logical tensor.
using Saved = std::map<std::pair<std::string, std::string>, std::string>;

Saved Save(const Engine& engine) {
  checkpoint::Snapshot snapshot(engine, /*saves_expert_biases=*/true, /*async=*/false);
  const checkpoint::Snapshot::Slices slices = snapshot.Take();
  Saved saved;
  for (const auto& sources : {slices.weights, slices.optimizer}) {
    for (const checkpoint::SliceSource& source : sources) {
      std::string scratch;
      saved[{source.slice.kind, source.slice.name}] = source.bytes(scratch);
    }
  }
  return saved;
}

TEST_F(EngineTest, StatePassesFromTheCpuThroughADeviceUnchanged) {
  EngineConfig config = WithEveryRouterOption(SmallMoe());
  config.model.bf16 = config.optimizer.residual_masters = true;
  Saved from_cpu;
  RunRanks(1, 1, [&](distributed::Communicator& communicator) {
    Engine engine(config, communicator);
    engine.ComputeGradients(GlobalBatch(0, communicator), kLearningRate);
    engine.Update();
    from_cpu = Save(engine);
  });
  ASSERT_GT(from_cpu.size(), 100);
  const checkpoint::Source source{.read = [&](std::string_view kind, const std::string& name,
                                              int64_t first, std::span<float> values) {
    std::memcpy(values.data(), &from_cpu.at({std::string(kind), name}).at(first * sizeof(float)),
                values.size_bytes());
    return absl::OkStatus();
  }};
  RunRanks(
      {},
      [&](distributed::Communicator& communicator) {
        Engine engine(config, communicator);
        ASSERT_TRUE(checkpoint::Restore(source, /*optimizer=*/true, engine).ok());
        EXPECT_TRUE(Save(engine) == from_cpu);
      },
      /*on_device=*/true);
}

}  // namespace
}  // namespace ballast::trainer
