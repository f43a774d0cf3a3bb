#include "features/memory/estimate.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "features/memory/state_memory.h"
#include "features/memory/step_memory.h"
#include "layout/scratch.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// Beside its tensors, a trainer has libtorch's code and the libraries' own buffers. These are
// measured sizes with some room; `bench/run memory` checks them.
constexpr int64_t kProcessBytes = 192 * kMebibyte;
constexpr int64_t kCudaBuildProcessBytes = 450 * kMebibyte;
constexpr int64_t kBytesPerThread = 6 * kMebibyte;
constexpr int64_t kBytesPerTensor = 4096;
constexpr int64_t kBytesPerPeer = 65536;
// With AMX, oneDNN keeps a kernel for each of the experts' row counts.
constexpr int64_t kShapeCacheBytes = 128 * kMebibyte;
// The allocator wastes this share of what a step allocates.
constexpr double kFragmentation = 0.05;
// A GPU's are not measured, but taken from others' reports with some room. The first covers the
// CUDA context, the kernels' code and cuBLAS's and cuDNN's workspaces.
constexpr int64_t kGpuContextBytes = 1024 * kMebibyte;
constexpr int64_t kNcclCommunicatorBytes = 400 * kMebibyte;
constexpr double kGpuFragmentation = 0.15;
// CUDA's libraries, resident on the host.
constexpr int64_t kGpuProcessBytes = 2048 * kMebibyte;

// `peak_bytes` holds up to this expert imbalance: a rank's tokens divided by an even share.
constexpr double kOrdinaryImbalance = 1.5;

// Absurd jobs are within the flags' ranges, and must not wrap around to a small size.
int64_t Saturated(double bytes) { return static_cast<int64_t>(std::min(bytes, 0x1p61)); }

// Expert replicas' gradients need a buffer of their own, since they return while other gradients
// are being reduced.
int64_t ReceiveBytes(const JobConfig& job, const layout::StateLayout& layout) {
  const int buffers = (job.grid.world > 1 ? 1 : 0) + (job.engine.model.spare_slots > 0 ? 1 : 0);
  return buffers * std::min(layout::kCommChunkBytes, 4 * layout.elements);
}

// As `distributed::Communicator` forms them.
int NcclCommunicators(const layout::RankGrid& grid) {
  int count = (grid.expert_parallel > 1 ? 1 : 0) + (grid.tensor_parallel > 1 ? 1 : 0) +
              (grid.context_parallel > 1 ? 1 : 0) + (grid.stages > 1 ? 2 : 0);
  for (const layout::ReplicaGroup group : layout::kReplicaGroups) {
    const bool unused = group == layout::ReplicaGroup::kStage && grid.tensor_parallel == 1;
    if (!unused && layout::RanksOf(group, grid).size() > 1) ++count;
  }
  return count;
}

int64_t GpuOverheadBytes(const JobConfig& job, const layout::StateLayout& layout) {
  return kGpuContextBytes + kNcclCommunicatorBytes * NcclCommunicators(job.grid) +
         ReceiveBytes(job, layout);
}

// Each tensor's initial values are drawn on the host. Pinned memory comes in slabs, which packing
// leaves up to an eighth unused.
int64_t HostBytesBesideGpu(const v1::Facts& facts, const layout::StateLayout& layout,
                           int64_t pinned_bytes) {
  int64_t largest = 0;
  for (const layout::PlacedTensor& placed : layout.tensors)
    largest = std::max(largest, placed.range.size());
  return kGpuProcessBytes + facts.data_bytes() + 4 * largest + pinned_bytes + pinned_bytes / 7 +
         std::min(pinned_bytes, layout::kPinnedSlabBytes / 2);
}

int64_t CpuOverheadBytes(const JobConfig& job, const v1::Facts& facts,
                         const layout::StateLayout& layout) {
  const ModelConfig& model = job.engine.model;
  const bool caches_shapes = facts.bf16_instructions() && model.bf16 && model.shape.has_experts();
  return (facts.cuda_build() ? kCudaBuildProcessBytes : kProcessBytes) +
         kBytesPerThread * std::max(1, facts.threads()) +
         kBytesPerTensor * std::ssize(layout.tensors) * (model.shape.lora || model.dpo ? 3 : 1) +
         kBytesPerPeer * job.grid.world + (caches_shapes ? kShapeCacheBytes : 0) +
         ReceiveBytes(job, layout) + facts.data_bytes();
}

layout::StateLayout LayOutStage(const JobConfig& job, bool on_gpu, int stage) {
  return layout::LayOutState(job.engine.model.shape, job.grid.At(job.grid.PipelinePeer(stage)),
                             job.engine.LayoutOn(on_gpu), job.engine.model.spare_slots);
}

// What a save copies: its shards if it is asynchronous, and otherwise those that are on a GPU.
int64_t CheckpointCopyBytes(const JobConfig& job, const StateMemory& state, bool on_gpu) {
  if (!job.save) return 0;
  if (job.save->async) return state.saved_shards;
  return on_gpu ? state.saved_shards - state.saved_offloaded : 0;
}

FixedMemory FixedMemoryOf(const JobConfig& job, const v1::Facts& facts, bool on_gpu,
                          const layout::StateLayout& layout, const StateMemory& state) {
  const int64_t overhead =
      on_gpu ? GpuOverheadBytes(job, layout)
             : CheckpointCopyBytes(job, state, on_gpu) + CpuOverheadBytes(job, facts, layout);
  return {state.weights + state.gradients + state.optimizer + overhead, state.update_scratch};
}

int64_t PeakOf(const JobConfig& job, bool on_gpu, FixedMemory fixed, StepMemory step) {
  const auto update = static_cast<double>(fixed.update_scratch);
  const double passes = step.held + step.transient;
  const double most =
      job.engine.layout.releases_gradients ? passes + update : std::max(passes, update);
  return fixed.bytes + Saturated(most * (1 + (on_gpu ? kGpuFragmentation : kFragmentation)));
}

// `layout` is that of the stage's first rank.
v1::MemoryEstimate EstimateStage(const JobConfig& job, const v1::Facts& facts, bool on_gpu,
                                 int stage, const layout::StateLayout& layout) {
  v1::MemoryEstimate memory;
  memory.set_rank(job.grid.PipelinePeer(stage));
  const StateMemory state = EstimateState(job.engine, layout, job.grid.At(memory.rank()), on_gpu);
  memory.set_weight_bytes(state.weights);
  memory.set_gradient_bytes(state.gradients);
  memory.set_optimizer_bytes(state.optimizer);
  memory.set_state_bytes(state.weights + state.gradients + state.optimizer);
  memory.set_offloaded_bytes(state.offloaded);
  memory.set_checkpoint_bytes(CheckpointCopyBytes(job, state, on_gpu));
  if (on_gpu) {
    memory.set_host_bytes(HostBytesBesideGpu(facts, layout, memory.checkpoint_bytes()) +
                          state.offloaded);
  }
  const FixedMemory fixed = FixedMemoryOf(job, facts, on_gpu, layout, state);
  const StepMemory even = EstimateStep(job, facts, on_gpu, stage, 1);
  const auto peak = [&](double imbalance) {
    const StepMemory step = job.engine.model.shape.has_experts()
                                ? EstimateStep(job, facts, on_gpu, stage, imbalance)
                                : even;
    return PeakOf(job, on_gpu, fixed, step);
  };
  memory.set_activation_bytes(Saturated(even.held));
  memory.set_peak_bytes(peak(kOrdinaryImbalance));
  memory.set_worst_case_peak_bytes(peak(job.grid.expert_parallel));
  return memory;
}

int64_t StateAndActivations(const v1::MemoryEstimate& memory) {
  return memory.state_bytes() + memory.activation_bytes();
}

void AddSaving(const std::string& feature, const v1::MemoryEstimate& without,
               v1::MemoryEstimate& memory) {
  const int64_t bytes = StateAndActivations(without) - StateAndActivations(memory);
  if (bytes <= 0) return;
  v1::Saving& saving = *memory.add_savings();
  saving.set_feature(feature);
  saving.set_bytes(bytes);
}

}  // namespace

FixedMemory EstimateFixedMemory(const JobConfig& job, const v1::Facts& facts, bool on_gpu,
                                int stage) {
  const layout::StateLayout layout = LayOutStage(job, on_gpu, stage);
  const layout::RankGrid rank = job.grid.At(job.grid.PipelinePeer(stage));
  return FixedMemoryOf(job, facts, on_gpu, layout, EstimateState(job.engine, layout, rank, on_gpu));
}

int64_t EstimateStagePeak(const JobConfig& job, const v1::Facts& facts, bool on_gpu, int stage,
                          FixedMemory fixed) {
  return PeakOf(job, on_gpu, fixed, EstimateStep(job, facts, on_gpu, stage, kOrdinaryImbalance));
}

v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts, bool on_gpu) {
  const JobConfig job = plan::JobConfigOf(plan);
  const layout::RankGrid& grid = job.grid;
  layout::StateLayout layout;
  v1::MemoryEstimate memory;
  int64_t worst_case = 0;
  int64_t host_bytes = 0;
  for (int stage = 0; stage < grid.stages; ++stage) {
    layout::StateLayout own = LayOutStage(job, on_gpu, stage);
    v1::MemoryEstimate totals = EstimateStage(job, facts, on_gpu, stage, own);
    worst_case = std::max(worst_case, totals.worst_case_peak_bytes());
    host_bytes = std::max(host_bytes, totals.host_bytes());
    if (totals.peak_bytes() <= memory.peak_bytes()) continue;
    layout = std::move(own);
    memory = std::move(totals);
  }
  memory.set_worst_case_peak_bytes(worst_case);
  memory.set_host_bytes(host_bytes);
  const int fullest = grid.At(memory.rank()).stage();

  const auto add_saving = [&](const std::string& feature, const JobConfig& without) {
    // Laying out a large model takes most of the time.
    const bool keeps_layout = without.engine.layout == job.engine.layout &&
                              without.engine.model.spare_slots == job.engine.model.spare_slots;
    AddSaving(feature,
              keeps_layout ? EstimateStage(without, facts, on_gpu, fullest, layout)
                           : EstimateStage(without, facts, on_gpu, fullest,
                                           LayOutStage(without, on_gpu, fullest)),
              memory);
  };
  // These features have no saving, because without them it would be another model or layout.
  std::set<std::string> seen = {"model",
                                "tensor-model-parallel-size",
                                "context-parallel-size",
                                "pipeline-model-parallel-size",
                                "stage",
                                "lora-target-modules"};
  for (const v1::Patch& patch : plan.patches()) {
    if (!seen.insert(patch.feature()).second) continue;
    v1::Plan without = plan;
    google::protobuf::erase_if(*without.mutable_patches(), [&patch](const v1::Patch& other) {
      return other.feature() == patch.feature();
    });
    add_saving(patch.feature(), plan::JobConfigOf(without));
  }
  // Sharded gradients cannot do without the distributed optimizer.
  if (job.engine.layout.sharded && !job.engine.layout.shards_gradients) {
    JobConfig unsharded = job;
    unsharded.engine.layout.sharded = false;
    add_saving("use-distributed-optimizer", unsharded);
  }
  return memory;
}

}  // namespace ballast::features
