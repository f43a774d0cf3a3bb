// engine_bench [cpu|cuda] times the engine alone, so that it runs where the service's libraries are
// missing. For each model it prints a line of JSON, which `engine_peer.py` gives to PyTorch too.
#include <ATen/Parallel.h>
#include <ATen/ops/randint.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "common/system/stopwatch.h"
#include "worker/trainer/base/allocator.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::trainer {
namespace {

constexpr int kWarmUpSteps = 2;
constexpr int kSteps = 8;

// A Qwen3, with or without experts.
struct Job {
  const char* name;
  int layers;
  int64_t hidden, heads, key_value_heads, head_dim;
  int experts, top_k;
  int64_t ffn, vocabulary, samples, sequence;
};

EngineConfig ConfigOf(const Job& job) {
  return {.model = {.shape = {.layers = job.layers,
                              .hidden = job.hidden,
                              .heads = job.heads,
                              .key_value_heads = job.key_value_heads,
                              .head_dim = job.head_dim,
                              .ffn = job.ffn,
                              .experts = job.experts,
                              .expert_ffn = job.ffn,
                              .top_k = job.top_k,
                              .vocabulary = job.vocabulary,
                              .norm = layout::NormKind::kRmsNorm,
                              .activation = layout::Activation::kSwiglu,
                              .qk_norm = true,
                              .rotary = true},
                    .bf16 = true,
                    .seq_length = job.sequence,
                    .rope = {.dims = job.head_dim}},
          .optimizer = {.residual_masters = true}};
}

void Time(const Job& job, at::Device device) {
  distributed::Communicator alone({}, {.device = device});
  Engine engine(ConfigOf(job), alone);
  std::vector<double> seconds;
  for (int step = 0; step < kSteps; ++step) {
    const Stopwatch stopwatch;
    engine.ComputeGradients({1, [&job](int64_t /*index*/) {
                               return MicroBatch{at::randint(
                                   job.vocabulary, {job.samples, job.sequence + 1}, at::kLong)};
                             }});
    engine.Update(1e-4);
    base::WaitFor(device);
    if (step >= kWarmUpSteps) seconds.push_back(stopwatch.Seconds());
  }
  std::ranges::sort(seconds);
  std::cout << R"({"name":")" << job.name << R"(","seconds":)" << seconds[seconds.size() / 2]
            << R"(,"threads":)" << at::get_num_threads() << R"(,"model":{"layers":)" << job.layers
            << R"(,"hidden":)" << job.hidden << R"(,"heads":)" << job.heads
            << R"(,"key_value_heads":)" << job.key_value_heads << R"(,"head_size":)" << job.head_dim
            << R"(,"experts":)" << job.experts << R"(,"top_k":)" << job.top_k << R"(,"ffn":)"
            << job.ffn << R"(,"vocabulary":)" << job.vocabulary << R"(,"samples":)" << job.samples
            << R"(,"sequence":)" << job.sequence << "}}\n"
            << std::flush;
}

int Run(const std::string& device) {
  const kernels::cuda::Gpus gpus = kernels::cuda::FindGpus();
  if (device != "cpu" && (device != "cuda" || gpus.usable.empty())) {
    std::cerr << (device == "cuda" ? gpus.why_none : "Usage: engine_bench [cpu|cuda]") << "\n";
    return 2;
  }
  base::InstallTensorAllocator();
  std::vector<Job> jobs = {{"reference", 4, 512, 8, 4, 64, 16, 2, 512, 8192, 4, 512}};
  if (device == "cuda") {
    jobs.push_back({"dense 1 B", 16, 2048, 16, 8, 128, 0, 0, 6144, 32000, 4, 2048});
    jobs.push_back({"experts 1.4 B", 8, 2048, 16, 4, 128, 32, 4, 768, 32000, 4, 2048});
  }
  for (const Job& job : jobs) Time(job, device == "cuda" ? at::Device(at::kCUDA, 0) : at::kCPU);
  return 0;
}

}  // namespace
}  // namespace ballast::trainer

int main(int argc, char** argv) { return ballast::trainer::Run(argc > 1 ? argv[1] : "cpu"); }
