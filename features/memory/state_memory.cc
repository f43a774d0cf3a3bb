#include "features/memory/state_memory.h"

#include <algorithm>
#include <vector>

#include "layout/bucket_window.h"
#include "layout/muon_matrices.h"
#include "layout/scratch.h"

namespace ballast::features {
namespace {

using layout::Bucket;
using layout::StateLayout;

int64_t WeightBytes(const EngineConfig& engine, const StateLayout& trained,
                    const layout::RankGrid& grid) {
  const ModelConfig& model = engine.model;
  const layout::ModelShape& shape = model.shape;
  const auto frozen = [&](const layout::ModelShape& own) {
    return layout::LayOutState(own, grid, engine.layout.Frozen(), model.spare_slots);
  };
  const StateLayout base = shape.lora ? frozen(model.Frozen().shape) : StateLayout();
  const StateLayout reference =
      model.dpo ? frozen(model.dpo->shares_base ? shape : model.Frozen().shape) : StateLayout();
  int64_t kept = 0;
  int64_t sharded = 0;
  for (const StateLayout* layout : {&trained, &base, &reference}) {
    kept += layout->KeptElements(&Bucket::weights);
    sharded += layout::TransientElements(*layout, &Bucket::weights);
  }
  const int element = model.bf16 ? 2 : 4;
  const int64_t window = layout::WeightWindow(std::vector{&trained, &base},
                                              layout::CeilDiv(engine.gather.budget_bytes, element));
  const int64_t expert_layers = std::ranges::count_if(
      shape.MoeLayers(), [&trained](int layer) { return trained.HasLayer(layer); });
  const int64_t bias_copies = !shape.expert_bias ? 0 : model.dpo && !model.dpo->shares_base ? 2 : 1;
  return (kept + std::min(window, sharded)) * element +
         bias_copies * expert_layers * shape.experts * 4;
}

int64_t GradientBytes(const ModelConfig& model, const StateLayout& layout) {
  const int64_t window = std::min(layout::GradientWindow(layout, model.shape.shares_embedding()),
                                  layout::TransientElements(layout, &Bucket::gradients));
  return (layout.KeptElements(&Bucket::gradients) + window) * (model.bf16_gradients ? 2 : 4);
}

// Muon assembles one matrix at a time, and iterates on copies of it and on its Gram matrix. Its
// element-wise parts work on pieces.
int64_t MuonScratchBytes(const MuonConfig& muon, const StateLayout& layout, bool on_gpu) {
  int64_t most = 0;
  for (const layout::PlacedTensor& placed : layout.tensors) {
    if (!placed.tensor.is_hidden_matrix()) continue;
    for (const layout::MuonMatrix& matrix : layout::MuonMatrices(placed, muon.splits_qkv)) {
      const int64_t side = std::min(matrix.rows, matrix.columns);
      most = std::max(most, 20 * matrix.rows * matrix.columns + 12 * side * side);
    }
  }
  return std::max(most, 80 * layout::ElementsConvertedAtOnce(on_gpu));
}

}  // namespace

StateMemory EstimateState(const EngineConfig& engine, const StateLayout& layout,
                          const layout::RankGrid& grid, bool on_gpu) {
  const OptimizerConfig& optimizer = engine.optimizer;
  StateMemory memory{.weights = WeightBytes(engine, layout, grid),
                     .gradients = GradientBytes(engine.model, layout)};
  const int master_bytes = !engine.model.bf16 ? 0 : optimizer.residual_masters ? 2 : 4;
  const auto state_bytes = [&](const layout::Segment& segment, int64_t elements) {
    return elements * master_bytes + StateArrayBytes(optimizer, segment, elements);
  };
  for (const layout::Segment& segment : layout.segments) {
    const bool is_offloaded = layout.buckets[segment.bucket].is_offloaded;
    (is_offloaded ? memory.offloaded : memory.optimizer) +=
        state_bytes(segment, segment.owned.size());
    const int64_t saved = segment.shard.size();
    memory.saved_shards += saved * 4 + StateArrayBytes(optimizer, segment, saved);
    if (is_offloaded) memory.saved_offloaded += state_bytes(segment, saved);
  }
  if (optimizer.muon) memory.update_scratch = MuonScratchBytes(*optimizer.muon, layout, on_gpu);
  if (memory.offloaded > 0) {
    memory.update_scratch += layout::kOffloadedPartsOnDevice *
                             state_bytes({}, layout::OffloadedPartElements(
                                                 layout.owned_elements, optimizer.offloaded_parts));
  }
  return memory;
}

}  // namespace ballast::features
