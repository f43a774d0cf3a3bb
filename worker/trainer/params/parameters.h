#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "layout/state_layout.h"
#include "plan/config/model.h"

namespace ballast::params {

// How the code that gathers weights and reduces gradients follows a pass.
struct BucketHooks {
  std::function<void(int bucket)> before_use;
  std::function<void(int bucket)> tensor_done;
};

// Views of one local tensor in the flat arrays. A default one stands for an absent bias: its
// tensors are undefined and its calls do nothing. A copy of an expert's has no hooks.
class Parameter {
 public:
  Parameter() = default;
  Parameter(at::Tensor weight, at::Tensor gradient, int bucket, const BucketHooks* hooks,
            layout::TensorSplit split = layout::TensorSplit::kReplicated,
            bool is_duplicate = false);

  explicit operator bool() const { return weight_.defined(); }

  layout::TensorSplit split() const { return split_; }

  // The weight, once it is up to date. Every forward pass reads it through here.
  const at::Tensor& Use() const;
  // For the backward pass, which follows a `Use`.
  const at::Tensor& weight() const { return weight_; }
  const at::Tensor& gradient() const { return gradient_; }
  // Called once in each backward pass, after the last addition to the gradient.
  void GradientDone() const;

 private:
  at::Tensor weight_;
  at::Tensor gradient_;
  int bucket_ = 0;
  const BucketHooks* hooks_ = nullptr;
  layout::TensorSplit split_ = layout::TensorSplit::kReplicated;
  bool is_duplicate_ = false;  // Another rank computes the same gradient, and counts for both.
};

// Elements that are adjacent in the flat arrays and in one logical tensor.
struct LogicalRun {
  std::string name;
  int64_t first = 0;  // In the logical tensor.
  layout::Range flat;
  int64_t row_length = 1;  // Of the logical tensor.
};

// A rank's weights and gradients, each in one flat array. Spare slots, which are numbered after the
// rank's own, lie apart from those: no optimizer, gather or reduction sees them.
class ParameterStore {
 public:
  // Draws the initial weights. The rank starts with the experts that are its own in logical order.
  ParameterStore(const ModelConfig& config, const layout::RankGrid& grid,
                 const layout::LayoutOptions& options, at::Device device = at::kCPU);
  ParameterStore(const ParameterStore&) = delete;
  ParameterStore& operator=(const ParameterStore&) = delete;

  const layout::StateLayout& layout() const { return layout_; }
  at::Device device() const { return weights_.device(); }
  const at::Tensor& weights() const { return weights_; }
  const at::Tensor& gradients() const { return gradients_; }
  void set_hooks(BucketHooks hooks) { hooks_ = std::move(hooks); }

  Parameter Get(const std::string& name) const;
  // An absent parameter if the model has none of that name.
  Parameter Find(const std::string& name) const;

  // In one layer.
  int own_slots() const { return own_slots_; }
  // All of the tensors in an own or spare slot, as one vector.
  Parameter WholeSlot(int layer, int slot) const;
  // fp32; undefined if the model has none, or another stage has the layer.
  at::Tensor ExpertBias(int layer) const;
  const std::map<int, at::Tensor>& expert_biases() const { return expert_biases_; }

  // The segment that holds the expert in one of this rank's own slots.
  const layout::Segment& SlotSegment(int layer, int slot) const;
  // Records that another expert's values now fill a slot.
  void Relabel(int layer, int slot, int expert) { expert_in_slot_[layer][slot] = expert; }

  // The logical expert whose values the tensor holds now; 0 for a dense tensor.
  int ExpertIn(const layout::LocalTensor& tensor) const {
    return tensor.is_expert() ? expert_in_slot_[tensor.layer][tensor.slot] : 0;
  }

  // What the part `within` of a tensor is, in logical terms.
  std::vector<LogicalRun> LogicalRuns(const layout::PlacedTensor& placed,
                                      layout::Range within) const;

 private:
  void Initialize(const layout::PlacedTensor& placed, const ModelConfig& config) const;
  void AddSpareSlot(int layer, int slot);

  layout::StateLayout layout_;
  int own_slots_;
  bool duplicates_whole_tensors_;
  std::unordered_map<std::string, int> index_by_name_;
  std::unordered_map<std::string, Parameter> spares_;  // By a tensor's name, or a whole slot's.
  std::map<int, at::Tensor> expert_biases_;            // By layer.
  std::vector<std::vector<int>> expert_in_slot_;       // By layer.
  at::Tensor weights_;
  at::Tensor gradients_;
  BucketHooks hooks_;
};

inline at::Tensor ViewOf(const at::Tensor& flat, layout::Range range) {
  return flat.slice(0, range.begin, range.end);
}

}  // namespace ballast::params
