#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "common/flags.h"
#include "layout/model_shape.h"

namespace ballast::hugging_face {

// What a model computes. Once normalized, it has one spelling.
struct Architecture {
  // With padded-vocab-size, and without the tokenizer, empty layers or the pattern of dense layers.
  v1::Args flags;
  std::set<int> dense_layers;  // Of a model with experts, from 0.

  bool HasExperts(int layer) const {
    return flags.has_num_experts() && !dense_layers.contains(layer);
  }
  int key_value_heads() const {
    return flags.group_query_attention() ? flags.num_query_groups() : flags.num_attention_heads();
  }
};

// The flag must exist.
Flag JobFlag(std::string_view name);

// Fills in what is derived, and clears what has no effect.
void Normalize(Architecture& model);

// From a job's `ModelFlagsOf` and `ShapeOf`.
Architecture ArchitectureOf(v1::Args model_flags, const layout::ModelShape& shape);

// With the dense layers as a job gives them.
v1::Args JobFlagsOf(const Architecture& model);

// Why `offered` computes something else than `wanted`, as in "has no --rotary-percent 0.5".
std::vector<std::string> Differences(const Architecture& wanted, const Architecture& offered);

}  // namespace ballast::hugging_face
