#include "features/memory/estimate.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "features/memory/step_memory.h"
#include "layout/scratch.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// Beside its tensors, a trainer has libtorch's code and the libraries' own buffers. These are
// measured sizes with some room; `bench/run memory` checks them.
constexpr int64_t kProcessBytes = 200 * kMebibyte;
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

// The weights that have no gradient or optimizer state: a LoRA base, and DPO's reference.
int64_t FrozenElements(const EngineConfig& engine, const layout::RankGrid& grid) {
  const ModelConfig& model = engine.model;
  const auto elements = [&](const layout::ModelShape& shape) {
    return layout::LayOutState(shape, grid, {.chunk_layers = engine.layout.chunk_layers},
                               model.spare_slots)
        .elements;
  };
  const int64_t base = model.shape.lora ? elements(model.Frozen().shape) : 0;
  if (!model.dpo) return base;
  return base + elements(model.dpo->shares_base ? model.shape : model.Frozen().shape);
}

void AddState(const EngineConfig& engine, const layout::StateLayout& layout,
              const layout::RankGrid& grid, v1::MemoryEstimate& memory) {
  const ModelConfig& model = engine.model;
  const layout::ModelShape& shape = model.shape;
  const int64_t owned = layout.owned_elements;
  const int master_bytes = engine.optimizer.residual_masters ? 2 : 4;
  const int64_t expert_layers = std::ranges::count_if(
      shape.MoeLayers(), [&layout](int layer) { return layout.HasLayer(layer); });
  const int64_t elements = layout.elements;
  const int64_t bias_copies = !shape.expert_bias ? 0 : model.dpo && !model.dpo->shares_base ? 2 : 1;
  memory.set_weight_bytes((elements + FrozenElements(engine, grid)) * (model.bf16 ? 2 : 4) +
                          bias_copies * expert_layers * shape.experts * 4);
  memory.set_gradient_bytes(elements * (model.bf16_gradients ? 2 : 4));
  memory.set_optimizer_bytes(StateArrayBytes(engine.optimizer, owned) +
                             (model.bf16 ? owned * master_bytes : 0));
  memory.set_state_bytes(memory.weight_bytes() + memory.gradient_bytes() +
                         memory.optimizer_bytes());
}

// For an asynchronous save, and for any from a GPU, each rank copies the fp32 master weights and
// the optimizer state of its shards.
int64_t CheckpointCopyBytes(const JobConfig& job, const layout::StateLayout& layout, bool on_gpu) {
  if (!job.save || !(job.save->async || on_gpu)) return 0;
  int64_t elements = 0;
  for (const layout::Segment& segment : layout.segments) elements += segment.shard.size();
  return elements * 4 + StateArrayBytes(job.engine.optimizer, elements);
}

// Expert replicas' gradients need a buffer of their own, since they return while other gradients
// are being reduced.
int64_t ReceiveBytes(const JobConfig& job, const layout::StateLayout& layout) {
  const int buffers = (job.grid.world > 1 ? 1 : 0) + (job.engine.model.spare_slots > 0 ? 1 : 0);
  return buffers * std::min(layout::kCommChunkBytes, 4 * layout.elements);
}

// As `distributed::Communicator` forms them.
int NcclCommunicators(const layout::RankGrid& grid) {
  int count = (grid.expert_parallel > 1 ? 1 : 0) + (grid.tensor_parallel > 1 ? 1 : 0) +
              (grid.stages > 1 ? 2 : 0);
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

// `layout` is that of the stage's first rank.
v1::MemoryEstimate EstimateStage(const JobConfig& job, const v1::Facts& facts, bool on_gpu,
                                 int stage, const layout::StateLayout& layout) {
  v1::MemoryEstimate memory;
  memory.set_rank(job.grid.PipelinePeer(stage));
  AddState(job.engine, layout, job.grid.At(memory.rank()), memory);
  memory.set_checkpoint_bytes(CheckpointCopyBytes(job, layout, on_gpu));
  if (on_gpu) memory.set_host_bytes(HostBytesBesideGpu(facts, layout, memory.checkpoint_bytes()));
  const int64_t fixed_bytes =
      memory.state_bytes() +
      (on_gpu ? GpuOverheadBytes(job, layout)
              : memory.checkpoint_bytes() + CpuOverheadBytes(job, facts, layout));
  const StepMemory even = EstimateStep(job, facts, on_gpu, stage, 1);
  const auto peak = [&](double imbalance) {
    const StepMemory step = job.engine.model.shape.has_experts()
                                ? EstimateStep(job, facts, on_gpu, stage, imbalance)
                                : even;
    return fixed_bytes + Saturated((step.held + step.transient) *
                                   (1 + (on_gpu ? kGpuFragmentation : kFragmentation)));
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

v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts, bool on_gpu) {
  const JobConfig job = plan::JobConfigOf(plan);
  const layout::RankGrid& grid = job.grid;
  layout::StateLayout layout;
  v1::MemoryEstimate memory;
  int64_t worst_case = 0;
  int64_t host_bytes = 0;
  for (int stage = 0; stage < grid.stages; ++stage) {
    layout::StateLayout own =
        layout::LayOutState(job.engine.model.shape, grid.At(grid.PipelinePeer(stage)),
                            job.engine.layout, job.engine.model.spare_slots);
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

  // These features have no saving, because without them it would be another model or layout.
  std::set<std::string> seen = {"model", "tensor-model-parallel-size",
                                "pipeline-model-parallel-size", "stage", "lora-target-modules"};
  for (const v1::Patch& patch : plan.patches()) {
    if (!seen.insert(patch.feature()).second) continue;
    v1::Plan without = plan;
    google::protobuf::erase_if(*without.mutable_patches(), [&patch](const v1::Patch& other) {
      return other.feature() == patch.feature();
    });
    AddSaving(patch.feature(),
              EstimateStage(plan::JobConfigOf(without), facts, on_gpu, fullest, layout), memory);
  }
  layout.owned_elements = 0;
  for (const layout::Segment& segment : layout.segments)
    layout.owned_elements += segment.range.size();
  AddSaving("use-distributed-optimizer", EstimateStage(job, facts, on_gpu, fullest, layout),
            memory);
  return memory;
}

}  // namespace ballast::features
