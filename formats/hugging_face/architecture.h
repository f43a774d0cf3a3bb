#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "common/flags.h"
#include "layout/model_shape.h"

namespace ballast::hugging_face {

// What a model computes. After `Normalize`, two that compute the same function have equal flags.
struct Architecture {
  // The model's flags and padded-vocab-size. It has none for the tokenizer, for no-op layers, or
  // for the patterns of dense and windowed layers.
  v1::Args flags;
  std::set<int> dense_layers;  // The layers of an MoE model that are dense, counted from 0.
  int window = 0;              // The keys that a query sees in `windowed_layers`, its own included.
  std::set<int> windowed_layers;
  // A window that hides nothing within `max-position-embeddings`, but does if a job raises that.
  int idle_window = 0;
  std::set<int> idle_window_layers;

  // The modules of multi-token prediction count as layers after the last, and are of its kind.
  int all_layers() const { return flags.num_layers() + flags.mtp_num_layers(); }
  bool IsMoeLayer(int layer) const {
    return flags.has_num_experts() &&
           !dense_layers.contains(std::min(layer, flags.num_layers() - 1));
  }
  int key_value_heads() const {
    return flags.group_query_attention() ? flags.num_query_groups() : flags.num_attention_heads();
  }
};

// Looks up a flag of `v1::Args`, which must exist.
Flag JobFlag(std::string_view name);

// Fills in what is derived, and clears what has no effect.
void Normalize(Architecture& model);

// The arguments are a job's `plan::ModelFlagsOf` and `plan::ShapeOf`.
Architecture ArchitectureOf(v1::Args model_flags, const layout::ModelShape& shape);

// The model's flags, with those that give its dense and its windowed layers.
v1::Args JobFlagsOf(const Architecture& model);

// Lists how `offered` differs from `wanted`, as in "has no --rotary-percent 0.5". It compares every
// declared flag, so a model option that no family knows makes an export fail.
std::vector<std::string> Differences(const Architecture& wanted, const Architecture& offered);

}  // namespace ballast::hugging_face
