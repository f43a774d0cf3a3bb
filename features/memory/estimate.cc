#include "features/memory/estimate.h"

#include <algorithm>
#include <set>
#include <string>

#include "features/memory/step_memory.h"
#include "layout/scratch.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

// Beside its tensors, a trainer has libtorch's code and the libraries' own buffers. These are
// measured sizes with some room; `bench/run memory` checks them.
constexpr int64_t kProcessBytes = 200 * kMebibyte;
constexpr int64_t kBytesPerThread = 6 * kMebibyte;
constexpr int64_t kBytesPerTensor = 4096;
constexpr int64_t kBytesPerPeer = 65536;
// With AMX, oneDNN keeps a kernel for each of the experts' row counts.
constexpr int64_t kShapeCacheBytes = 128 * kMebibyte;
// Holes that the allocator cannot fill, as a share of what a step allocates.
constexpr double kFragmentation = 0.05;
// `peak_bytes` holds up to this imbalance.
constexpr double kOrdinaryImbalance = 1.5;

// Absurd jobs are within the flags' ranges, and must not wrap around to a small size.
int64_t Saturated(double bytes) { return static_cast<int64_t>(std::min(bytes, 0x1p61)); }

void AddState(const v1::Plan& plan, const layout::StateLayout& layout, v1::MemoryEstimate& memory) {
  const bool bf16 = plan.args().bf16();
  const int64_t owned = layout.owned_elements;
  const int master_bytes = HasPatch(plan, v1::Patch::kMasterWeights) ? 2 : 4;
  const layout::ModelShape shape = plan::ShapeOf(plan);
  const int64_t expert_layers = std::ranges::count_if(
      shape.ExpertLayers(), [&layout](int layer) { return layout.HasLayer(layer); });
  const int64_t elements =
      layout.elements + expert_layers * SpareSlotsOf(plan) * layout.slot_elements;
  memory.set_weight_bytes(elements * (bf16 ? 2 : 4) +
                          (shape.expert_bias ? expert_layers * shape.experts * 4 : 0));
  memory.set_gradient_bytes(elements * (HasPatch(plan, v1::Patch::kGradientType) ? 2 : 4));
  memory.set_optimizer_bytes(layout::StateBytes(FirstMomentFormatOf(plan), owned) +
                             layout::StateBytes(SecondMomentFormatOf(plan), owned) +
                             (bf16 ? owned * master_bytes : 0) +
                             (HasPatch(plan, v1::Patch::kUpdateRule) ? owned * 4 : 0));
  memory.set_state_bytes(memory.weight_bytes() + memory.gradient_bytes() +
                         memory.optimizer_bytes());
}

// Each rank copies the masters, moments and averages of its shards.
int64_t CheckpointCopyBytes(const v1::Plan& plan, const layout::StateLayout& layout) {
  if (!PatchOrEmpty(plan, v1::Patch::kCheckpointWriter).checkpoint_writer().in_background())
    return 0;
  int64_t elements = 0;
  for (const layout::Segment& segment : layout.segments) elements += segment.shard.size();
  return elements * (HasPatch(plan, v1::Patch::kUpdateRule) ? 8 : 4) +
         layout::StateBytes(FirstMomentFormatOf(plan), elements) +
         layout::StateBytes(SecondMomentFormatOf(plan), elements);
}

int64_t Overhead(const v1::Plan& plan, const v1::Facts& facts, const layout::StateLayout& layout) {
  const v1::Args& args = plan.args();
  const bool caches_shapes = facts.bf16_instructions() && args.bf16() && args.has_num_experts();
  // Copies' gradients return while the sums of others are under way.
  const int exchanges = (plan.world_size() > 1 ? 1 : 0) + (SpareSlotsOf(plan) > 0 ? 1 : 0);
  const int64_t exchange = exchanges * std::min(layout::kCommChunkBytes, 4 * layout.elements);
  return kProcessBytes + kBytesPerThread * std::max(1, facts.threads()) +
         kBytesPerTensor * std::ssize(layout.tensors) + kBytesPerPeer * plan.world_size() +
         (caches_shapes ? kShapeCacheBytes : 0) + exchange + facts.data_bytes();
}

v1::MemoryEstimate Totals(const v1::Plan& plan, const v1::Facts& facts, int stage,
                          const layout::StateLayout& layout) {
  v1::MemoryEstimate memory;
  memory.set_rank(plan::GridOf(plan, 0).PeerIn(stage));
  AddState(plan, layout, memory);
  memory.set_checkpoint_bytes(CheckpointCopyBytes(plan, layout));
  const auto peak = [&](double imbalance) {
    const StepMemory step = EstimateStep(plan, facts, stage, imbalance);
    return memory.state_bytes() + memory.checkpoint_bytes() + Overhead(plan, facts, layout) +
           Saturated((step.held + step.transient) * (1 + kFragmentation));
  };
  memory.set_activation_bytes(Saturated(EstimateStep(plan, facts, stage, 1).held));
  memory.set_peak_bytes(peak(kOrdinaryImbalance));
  memory.set_worst_case_peak_bytes(peak(plan.args().expert_model_parallel_size()));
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

v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts) {
  const layout::RankGrid grid = plan::GridOf(plan, 0);
  layout::StateLayout layout;
  v1::MemoryEstimate memory;
  int64_t worst_case = 0;
  for (int stage = 0; stage < grid.stages; ++stage) {
    layout::StateLayout own = layout::LayOutState(plan::ShapeOf(plan), grid.At(grid.PeerIn(stage)),
                                                  LayoutOptionsOf(plan));
    v1::MemoryEstimate totals = Totals(plan, facts, stage, own);
    worst_case = std::max(worst_case, totals.worst_case_peak_bytes());
    if (totals.peak_bytes() <= memory.peak_bytes()) continue;
    layout = std::move(own);
    memory = std::move(totals);
  }
  memory.set_worst_case_peak_bytes(worst_case);
  const int fullest = grid.At(memory.rank()).stage();

  // Without these it would be another job, or another layout.
  std::set<std::string> seen = {"model", "tensor-model-parallel-size",
                                "pipeline-model-parallel-size"};
  for (const v1::Patch& patch : plan.patches()) {
    if (!seen.insert(patch.feature()).second) continue;
    v1::Plan without = plan;
    google::protobuf::erase_if(*without.mutable_patches(), [&patch](const v1::Patch& other) {
      return other.feature() == patch.feature();
    });
    AddSaving(patch.feature(), Totals(without, facts, fullest, layout), memory);
  }
  layout.owned_elements = layout.elements;
  AddSaving("use-distributed-optimizer", Totals(plan, facts, fullest, layout), memory);
  return memory;
}

}  // namespace ballast::features
