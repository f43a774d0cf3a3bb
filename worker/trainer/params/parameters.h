#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/adapters.h"
#include "layout/range.h"
#include "layout/rank_grid.h"
#include "layout/state_layout.h"
#include "layout/tensors.h"
#include "plan/config/model.h"
#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/params/parameter.h"

namespace ballast::params {

// How a matrix's LoRA adapter acts: each part adds scale * B[b_rows] A[a_rows] x to its outputs.
struct AdapterShape {
  std::vector<layout::AdapterPart> parts;  // It is empty for a matrix without an adapter.
  double scale = 1;
};

// Elements that are contiguous both in the flat buffers and in one logical tensor.
struct LogicalRun {
  std::string name;        // The logical tensor's name.
  int64_t first = 0;       // The first element's index in the logical tensor.
  layout::Range flat;      // Where the elements lie in the flat buffers.
  int64_t row_length = 1;  // The logical tensor's number of columns.
};

// A rank's weights and gradients, each in a flat buffer. A slot is the storage for one expert; see
// `ExpertSlots`.
//
// Under LoRA the buffers hold only the adapters, so only they are reduced, updated and saved. The
// frozen weights are a second store, its `base()`, in which a name is looked up next.
class ParameterStore {
 public:
  // Initializes the weights, and always the adapters. At first, experts are placed on the ranks in
  // the order of their ids. Under LoRA it makes its own base, unless it is given one to share.
  ParameterStore(const ModelConfig& config, const layout::RankGrid& grid,
                 const layout::LayoutOptions& options, at::Device device = at::kCPU,
                 std::shared_ptr<ParameterStore> base = nullptr);
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;

  const layout::StateLayout& layout() const { return layout_; }
  at::Device device() const { return weights_.options().device(); }
  bool is_bf16() const { return weights_.options().dtype() == at::kBFloat16; }
  const base::FlatBuffer& weights() const { return weights_; }
  base::FlatBuffer& weights() { return weights_; }
  // It is null in a frozen store.
  const base::FlatBuffer* gradients() const { return gradients_.get(); }
  base::FlatBuffer* gradients() { return gradients_.get(); }
  const std::shared_ptr<ParameterStore>& base() const { return base_; }
  // Gives the weights their initial values, which follow from the seed.
  void Draw(const ModelConfig& config) const;
  void set_hooks(BucketHooks hooks) { hooks_ = std::move(hooks); }

  // Throws if this rank has no local tensor of that name.
  Parameter Get(const std::string& name) const;
  // Returns an absent parameter if this rank has no local tensor of that name.
  Parameter Find(const std::string& name) const;
  // `name` is a linear layer's, such as "layers.0.mlp.fc1".
  AdapterShape AdapterOf(const std::string& name) const;

  // The number of experts that this rank owns in each MoE layer.
  int local_experts() const { return local_experts_; }
  int spare_slots() const { return spare_slots_; }

  // The router's expert bias, [experts] in fp32. It is undefined if the model has none or the layer
  // is on another stage.
  at::Tensor ExpertBias(int layer) const;
  const std::map<int, at::Tensor>& expert_biases() const { return expert_biases_; }
  // The same memory as one tensor, with a row for each of this stage's MoE layers in order.
  const at::Tensor& stacked_expert_biases() const { return stacked_expert_biases_; }

  // The segment that holds the expert in a slot, which must not be a spare one. It is null if the
  // experts have no tensor here, as under LoRA that does not target them.
  const layout::Segment* SlotSegment(int layer, int slot) const;
  // Records that another expert's values now fill a slot.
  void SetExpertInSlot(int layer, int slot, int expert) { expert_in_slot_[layer][slot] = expert; }

  // The id of the expert whose values the tensor holds now, or 0 for a dense tensor.
  int ExpertIn(const layout::LocalTensor& tensor) const {
    return tensor.is_expert() ? expert_in_slot_[tensor.layer][tensor.slot] : 0;
  }

  // Maps the part of a tensor that lies `within` a range of the flat buffers to logical tensors.
  std::vector<LogicalRun> LogicalRuns(const layout::PlacedTensor& placed,
                                      layout::Range within) const;

 private:
  void Initialize(const layout::PlacedTensor& placed, const ModelConfig& config) const;

  std::optional<layout::Lora> lora_;
  std::shared_ptr<ParameterStore> base_;
  layout::StateLayout layout_;
  int local_experts_;
  int spare_slots_;
  bool has_redundant_gradients_;
  std::unordered_map<std::string, int> index_by_name_;
  std::map<std::pair<int, int>, int> segment_of_slot_;  // Keyed by layer and slot.
  std::map<int, at::Tensor> expert_biases_;             // Keyed by layer.
  std::vector<std::vector<int>> expert_in_slot_;        // [layers][local_experts]
  at::Tensor stacked_expert_biases_;
  base::FlatBuffer weights_;
  std::unique_ptr<base::FlatBuffer> gradients_;
  BucketHooks hooks_;
};

// A view of a range of a tensor's first dimension.
inline at::Tensor ViewOf(const at::Tensor& flat, layout::Range range) {
  return flat.slice(0, range.begin, range.end);
}

}  // namespace ballast::params
