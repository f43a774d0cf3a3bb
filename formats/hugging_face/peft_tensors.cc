#include "formats/hugging_face/peft_tensors.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "formats/hugging_face/peft_folder.h"

namespace ballast::hugging_face {

namespace {

using FactorTable = std::map<std::string, layout::LoraFactors>;

class Merger {
 public:
  Merger(TensorReader base, TensorReader factors, const layout::ModelShape& shape)
      : base_(std::move(base)),
        factors_(std::move(factors)),
        table_(layout::FactorsByMatrix(shape)),
        scale_(shape.lora->scale) {}

  absl::Status operator()(const std::string& name, int64_t first, std::span<float> values) {
    ABSL_RETURN_IF_ERROR(base_(name, first, values));
    const auto found = table_.find(name);
    if (found == table_.end()) return absl::OkStatus();
    const auto& [a, b, rank, rows, columns] = found->second;
    if (name != held_) {
      held_.clear();
      a_.resize(rank * columns);
      b_.resize(rows * rank);
      ABSL_RETURN_IF_ERROR(factors_(a, 0, a_));
      ABSL_RETURN_IF_ERROR(factors_(b, 0, b_));
      held_ = name;
    }
    for (std::vector<double> sums; !values.empty(); first += std::ssize(sums)) {
      const int64_t column = first % columns;
      sums.assign(std::min(columns - column, std::ssize(values)), 0);
      for (int64_t j = 0; j < rank; ++j) {
        const double factor = scale_ * b_[first / columns * rank + j];
        const float* const row = &a_[j * columns + column];
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * row[i];
      }
      for (size_t i = 0; i < sums.size(); ++i) values[i] = static_cast<float>(values[i] + sums[i]);
      values = values.subspan(sums.size());
    }
    return absl::OkStatus();
  }

 private:
  TensorReader base_;
  TensorReader factors_;
  FactorTable table_;
  double scale_;
  std::string held_;  // The matrix whose factors are below.
  std::vector<float> a_;
  std::vector<float> b_;
};

std::string ModuleOf(const StoredTensor& weight) {
  return std::string(absl::StripSuffix(weight.name, ".weight"));
}
std::string LastWord(const std::string& module) { return module.substr(module.rfind('.') + 1); }

StoredTensor Factor(const std::string& module, char which,
                    std::vector<StoredTensor::RowBlock> blocks, int64_t columns) {
  StoredTensor tensor{.name = absl::StrFormat("%s%s.lora_%c.weight", kPeftPrefix, module, which),
                      .row_blocks = std::move(blocks),
                      .columns = columns};
  tensor.shape = {tensor.rows(), columns};
  return tensor;
}

// Adds a stored matrix's adapter. Returns false if it has none.
absl::StatusOr<bool> AddApart(const StoredTensor& weight, const FactorTable& table,
                              std::vector<StoredTensor>& out) {
  std::set<std::string> a_names;
  std::vector<StoredTensor::RowBlock> b_blocks;
  for (const StoredTensor::RowBlock& block : weight.row_blocks) {
    const auto found = table.find(block.name);
    a_names.insert(found != table.end() ? found->second.a : "");
    if (found != table.end()) b_blocks.push_back({found->second.b, block.rows});
  }
  if (b_blocks.empty()) return false;
  if (a_names.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("PEFT has one adapter for all of %s, and the job gave its parts their own. "
                        "Export without --adapter.",
                        LastWord(ModuleOf(weight))));
  }
  const layout::LoraFactors& first = table.at(weight.row_blocks.front().name);
  out.push_back(Factor(ModuleOf(weight), 'A', {{first.a, first.rank}}, first.columns));
  out.push_back(Factor(ModuleOf(weight), 'B', std::move(b_blocks), first.rank));
  return true;
}

// The factors of one layer's fused gate_up_proj or down_proj. B's row blocks are named with a `*`.
void AddFused(const std::string& module, int layer, std::span<const char* const> parts,
              const layout::ModelShape& shape, const FactorTable& table,
              std::vector<StoredTensor>& out) {
  const auto factors = [&](int expert, const char* part) {
    return table.at(absl::StrFormat("layers.%d.experts.%d.%s.weight", layer, expert, part));
  };
  const layout::LoraFactors first = factors(0, parts.front());
  std::vector<StoredTensor::RowBlock> a_blocks;
  std::vector<StoredTensor::RowBlock> b_blocks;
  a_blocks.reserve(shape.experts);
  for (int expert = 0; expert < shape.experts; ++expert)
    a_blocks.push_back({factors(expert, parts.front()).a, first.rank});
  for (const char* part : parts)
    b_blocks.push_back(
        {absl::StrFormat("layers.%d.experts.*.%s%s", layer, part, layout::kLoraBSuffix),
         first.rows});
  out.push_back(Factor(module, 'A', std::move(a_blocks), first.columns));
  out.push_back(Factor(module, 'B', std::move(b_blocks), first.rank * shape.experts));
}

// Reads a name with a `*` as all experts' elements, interleaved.
absl::Status ReadInterleaved(const TensorReader& factors, int64_t experts, const std::string& name,
                             int64_t first, std::span<float> values) {
  if (!absl::StrContains(name, '*')) return factors(name, first, values);
  for (int64_t start = 0; start < std::min(experts, std::ssize(values)); ++start) {
    std::vector<float> own(layout::CeilDiv(std::ssize(values) - start, experts));
    ABSL_RETURN_IF_ERROR(
        factors(absl::StrReplaceAll(name, {{"*", absl::StrCat((first + start) % experts)}}),
                (first + start) / experts, own));
    for (int64_t i = 0; i < std::ssize(own); ++i) values[start + i * experts] = own[i];
  }
  return absl::OkStatus();
}

}  // namespace

TensorReader Merged(TensorReader base, TensorReader factors, const layout::ModelShape& shape) {
  return Merger(std::move(base), std::move(factors), shape);
}

absl::StatusOr<PeftTensors> PeftTensorsOf(std::span<const StoredTensor> weights, const Names& names,
                                          const layout::ModelShape& shape,
                                          const TensorReader& factors) {
  const layout::Lora& lora = *shape.lora;
  const FactorTable table = layout::FactorsByMatrix(shape);
  PeftTensors peft{.config = {.rank = lora.rank,
                              .alpha = lora.scale * lora.rank,
                              .gate_up_rank = lora.expert_fc1_rank,
                              .transposes = names.is_transposed},
                   .source = std::bind_front(ReadInterleaved, factors, shape.experts)};
  const bool fuses = lora.expert_fc1_rank > 0;
  if (names.packs_experts && std::ranges::any_of(lora.targets, [](const std::string& kind) {
        return kind.starts_with("experts.");
      })) {
    return absl::InvalidArgumentError(
        "Ballast does not write PEFT's form of adapters on this family's experts. Export without "
        "--adapter.");
  }
  std::set<std::string> adapted;
  std::set<std::string> words_of_others;
  for (const StoredTensor& weight : weights) {
    if (fuses && absl::StrContains(weight.row_blocks.front().name, ".experts.")) continue;
    ABSL_ASSIGN_OR_RETURN(const bool has_adapter, AddApart(weight, table, peft.tensors));
    (has_adapter ? adapted : words_of_others)
        .insert(has_adapter ? ModuleOf(weight) : LastWord(ModuleOf(weight)));
  }
  // PEFT matches the ends of names, so a short one must not match a module that has no adapter.
  for (const std::string& module : adapted)
    peft.config.target_modules.insert(
        words_of_others.contains(LastWord(module)) ? module : LastWord(module));
  if (!fuses) return peft;
  const bool has_down = lora.targets.contains("experts.down");
  peft.config.target_parameters = {"mlp.experts.gate_up_proj"};
  if (has_down) peft.config.target_parameters.insert("mlp.experts.down_proj");
  for (const int layer : shape.MoeLayers()) {
    const std::string module(absl::StripSuffix(FusedExpertsName(names, layer), ".gate_up_proj"));
    AddFused(has_down ? module + ".base_layer" : module, layer, std::array{"gate", "up"}, shape,
             table, peft.tensors);
    if (has_down) AddFused(module, layer, std::array{"down"}, shape, table, peft.tensors);
  }
  return peft;
}

}  // namespace ballast::hugging_face
