#include "tests/support/engine/ranks.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <latch>
#include <thread>

#include <gtest/gtest.h>

#include "tests/support/engine/simulated_device.h"
#include "tests/support/engine/strict_transport.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast {

at::Device TestDevice() {
  static const at::Device device =
      kernels::cuda::FindGpus().usable.empty() ? simulated::Device() : at::Device(at::kCUDA, 0);
  return device;
}

void RunRanks(const layout::RankGrid& grid,
              const std::function<void(distributed::Communicator&)>& body, bool on_device) {
  const int world = grid.world;
  std::promise<distributed::Endpoint> announced;
  const std::shared_future<distributed::Endpoint> endpoint = announced.get_future().share();
  const bool shares = on_device && std::ssize(kernels::cuda::FindGpus().usable) < world;
  const distributed::Rendezvous rendezvous{
      .host = "127.0.0.1",
      .timeout = std::chrono::seconds(60),
      .announce = [&](const distributed::Endpoint& where) { announced.set_value(where); },
      .await = [endpoint] { return endpoint.get(); },
      .device = on_device ? TestDevice() : at::kCPU,
      .create_device_transport =
          shares ? &simulated::CreateStrictTransport : &distributed::CreateNcclTransport};
  std::latch finished(world);
  std::vector<std::jthread> threads;
  threads.reserve(world);
  for (int rank = 0; rank < world; ++rank) {
    threads.emplace_back([&, rank] {
      distributed::Rendezvous own = rendezvous;
      if (on_device && !shares) own.device.set_index(static_cast<at::DeviceIndex>(rank));
      distributed::Communicator communicator(grid.At(rank), own);
      try {
        body(communicator);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
      finished.arrive_and_wait();  // Gloo drops unsent data when a group is destroyed.
    });
  }
}

void Assembler::Add(const trainer::Engine& engine, const Pick& pick) {
  const std::scoped_lock lock(mutex_);
  const layout::StateLayout& layout = engine.store().layout();
  for (const layout::PlacedTensor& placed : layout.tensors) {
    const layout::Segment& segment = layout.segments[placed.segment];
    for (const params::LogicalRun& run : engine.store().LogicalRuns(placed, segment.shard)) {
      const at::Tensor part =
          pick(engine.optimizer().View(segment, run.flat)).to(at::kCPU, at::kFloat);
      std::vector<float>& whole = values_[run.name];
      whole.resize(std::max<size_t>(whole.size(), run.first + run.flat.size()));
      std::copy_n(part.data_ptr<float>(), part.numel(), whole.begin() + run.first);
    }
  }
}

void Assembler::AddGradients(const trainer::Engine& engine) {
  Add(engine, [](const optim::StateView& state) { return state.gradient; });
}

void Assembler::AddMasters(const trainer::Engine& engine) {
  Add(engine, [](const optim::StateView& state) { return state.weights.Read(); });
}

void SetWeights(const trainer::Engine& engine, const LogicalValues& values) {
  for (const layout::PlacedTensor& placed : engine.store().layout().tensors) {
    for (const params::LogicalRun& run : engine.store().LogicalRuns(placed, placed.range)) {
      const auto found = values.find(run.name);
      if (found == values.end()) continue;
      ASSERT_LE(run.first + run.flat.size(), std::ssize(found->second)) << run.name;
      const at::Tensor weights = engine.store().weights().View(placed.bucket, run.flat);
      std::copy_n(found->second.begin() + run.first, run.flat.size(), weights.data_ptr<float>());
    }
  }
}

void ExpectClose(const LogicalValues& actual, const LogicalValues& expected, double tolerance) {
  // A tensor that is zero in exact arithmetic, such as the key bias's gradient, is all rounding.
  constexpr double kLeastScale = 1e-3;
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, wanted] : expected) {
    ASSERT_TRUE(actual.contains(name)) << name;
    const std::vector<float>& got = actual.at(name);
    ASSERT_EQ(got.size(), wanted.size()) << name;
    double scale = kLeastScale;
    double error = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(std::isfinite(got[i])) << name;
      scale = std::max<double>(scale, std::abs(wanted[i]));
      error = std::max<double>(error, std::abs(got[i] - wanted[i]));
    }
    EXPECT_LE(error, tolerance * scale) << name;
  }
}

}  // namespace ballast
