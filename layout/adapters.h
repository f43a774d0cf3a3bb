#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "layout/tensors.h"

namespace ballast::layout {

// LoRA's tensors. An adapter is sharded as its matrix is: a column-parallel layer splits B, a
// row-parallel one splits A, and the other factor is replicated.

inline constexpr std::string_view kWeightSuffix = ".weight";
inline constexpr std::string_view kLoraASuffix = ".lora_a";
inline constexpr std::string_view kLoraBSuffix = ".lora_b";

// Some adjacent outputs of a matrix, and the rows of the local A and B that adapt them.
struct AdapterPart {
  Range outputs;
  Range a_rows;
  Range b_rows;
};

// One local matrix's adapter. A fused matrix may have one for only some of its subtensors.
struct Adapter {
  LocalTensor a;
  LocalTensor b;
  std::vector<AdapterPart> parts;
};

// "layers.3.experts.*.up.weight" is of the kind "experts.up". `name` is a logical matrix's.
std::string KindOf(std::string_view name);

// Returns nothing unless `lora` targets the tensor.
std::optional<Adapter> AdapterOf(const LocalTensor& tensor, const Lora& lora);

// The tensors that train: `weights`, or under LoRA their adapters' A and B.
std::vector<LocalTensor> TrainedTensors(std::vector<LocalTensor> weights, const ModelShape& shape,
                                        int tensor_parallel = 1);

// The logical names of an adapted matrix's factors. A is [rank, columns] and B is [rows, rank].
struct LoraFactors {
  std::string a;
  std::string b;
  int64_t rank = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Every adapted matrix of the whole model, by its logical name. It is empty without LoRA.
std::map<std::string, LoraFactors> FactorsByMatrix(const ModelShape& shape);

// It is 0 without LoRA.
int64_t CountAdapterParameters(const ModelShape& shape);

}  // namespace ballast::layout
