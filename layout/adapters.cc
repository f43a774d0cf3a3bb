#include "layout/adapters.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace ballast::layout {

namespace {

std::string WithSuffix(std::string_view weight, std::string_view suffix) {
  return absl::StrCat(absl::StripSuffix(weight, kWeightSuffix), suffix);
}

// The logical name that a tensor's subtensors have together, such as "layers.0.mlp.fc1.weight".
std::string FusedName(const LocalTensor& tensor) {
  const std::string module = WithSuffix(tensor.name, "");
  const std::string part = WithSuffix(tensor.subtensors.front().name, "");
  return absl::StrCat(part.substr(0, part.rfind('.') + 1), module.substr(module.rfind('.') + 1),
                      kWeightSuffix);
}

LocalTensor FactorOf(const LocalTensor& matrix, std::string_view suffix, Init init,
                     TensorSplit shared_split) {
  LocalTensor factor = matrix;
  factor.name = WithSuffix(matrix.name, suffix);
  factor.subtensors.clear();
  factor.init = init;
  if (matrix.split != shared_split && matrix.split != TensorSplit::kReplicated)
    factor.split = TensorSplit::kReplicatedPartial;
  return factor;
}

}  // namespace

std::string KindOf(std::string_view name) {
  std::vector<std::string_view> words = absl::StrSplit(absl::StripSuffix(name, kWeightSuffix), '.');
  std::erase_if(words, [](std::string_view word) {
    return word == "layers" || word.find_first_not_of("0123456789*") == std::string_view::npos;
  });
  return absl::StrJoin(words, ".");
}

std::optional<Adapter> AdapterOf(const LocalTensor& tensor, const Lora& lora) {
  if (!tensor.is_matrix) return std::nullopt;
  const std::string fused = FusedName(tensor);
  const bool shares_a = lora.targets.contains(KindOf(fused));
  const bool has_own_rank = shares_a && lora.expert_fc1_rank > 0 && KindOf(fused) == "experts.fc1";
  const int64_t rank = has_own_rank ? lora.expert_fc1_rank : lora.rank;
  Adapter adapter{FactorOf(tensor, kLoraASuffix, Init::kUniform, TensorSplit::kRowParallel),
                  FactorOf(tensor, kLoraBSuffix, Init::kZeros, TensorSplit::kColumnParallel)};
  AdapterPart part;
  for (const Subtensor& matrix : tensor.subtensors) {
    part.outputs = {part.outputs.end, part.outputs.end + matrix.rows.size()};
    if (!shares_a && !lora.targets.contains(KindOf(matrix.name))) continue;
    part.b_rows = {part.b_rows.end, part.b_rows.end + matrix.rows.size()};
    adapter.b.subtensors.push_back(
        {WithSuffix(matrix.name, kLoraBSuffix), rank, matrix.rows, {0, rank}, matrix.logical_rows});
    if (shares_a && !adapter.parts.empty()) {
      adapter.parts.back().outputs.end = part.outputs.end;
      adapter.parts.back().b_rows.end = part.b_rows.end;
      continue;
    }
    part.a_rows = {part.a_rows.end, part.a_rows.end + rank};
    adapter.a.subtensors.push_back({WithSuffix(shares_a ? fused : matrix.name, kLoraASuffix),
                                    matrix.logical_columns,
                                    {0, rank},
                                    matrix.columns,
                                    rank});
    adapter.parts.push_back(part);
  }
  if (adapter.parts.empty()) return std::nullopt;
  return adapter;
}

std::vector<LocalTensor> TrainedTensors(std::vector<LocalTensor> weights, const ModelShape& shape,
                                        int tensor_parallel) {
  if (!shape.lora) return weights;
  std::vector<LocalTensor> factors;
  for (const LocalTensor& weight : weights) {
    std::optional<Adapter> adapter = AdapterOf(weight, *shape.lora);
    if (!adapter) continue;
    for (LocalTensor* factor : {&adapter->a, &adapter->b}) {
      if (tensor_parallel > 1 && factor->split == TensorSplit::kReplicatedPartial)
        factor->replica_group = ReplicaGroup::kStage;
      factors.push_back(std::move(*factor));
    }
  }
  return factors;
}

std::map<std::string, LoraFactors> FactorsByMatrix(const ModelShape& shape) {
  std::map<std::string, LoraFactors> factors;
  if (!shape.lora) return factors;
  for (const LocalTensor& weight : ModelTensors(shape)) {
    const std::optional<Adapter> adapter = AdapterOf(weight, *shape.lora);
    for (size_t i = 0; adapter && i < adapter->b.subtensors.size(); ++i) {
      const Subtensor& a = adapter->a.subtensors[std::min(i, adapter->a.subtensors.size() - 1)];
      const Subtensor& b = adapter->b.subtensors[i];
      for (int expert = 0; expert < (weight.is_expert() ? shape.experts : 1); ++expert) {
        const std::string b_name = b.LogicalName(expert);
        factors[absl::StrCat(absl::StripSuffix(b_name, kLoraBSuffix), kWeightSuffix)] = {
            a.LogicalName(expert), b_name, a.rows.size(), b.rows.size(), a.logical_columns};
      }
    }
  }
  return factors;
}

int64_t CountAdapterParameters(const ModelShape& shape) {
  return shape.lora ? CountElements(shape, TrainedTensors(ModelTensors(shape), shape)) : 0;
}

}  // namespace ballast::layout
