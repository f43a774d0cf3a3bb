#include "formats/hugging_face/peft_folder.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/hugging_face/json_file.h"
#include "formats/hugging_face/model_folder.h"

namespace ballast::hugging_face {

namespace {

using Matrices = std::vector<std::string>;

// For each name that any family has for a linear layer, its logical matrices. Both are those of
// layer 0 and expert 0.
std::map<std::string, Matrices> MatricesByModule() {
  std::map<std::string, Matrices> all = {
      {std::string(absl::StripSuffix(kOutputName, ".weight")), {"output.weight"}}};
  Architecture model;
  model.flags.set_num_attention_heads(1);
  model.flags.set_moe_shared_expert_intermediate_size(1);
  for (const Family& family : Families()) {
    model.flags.set_swiglu(!family.names.is_transposed);
    // The four cases are a dense layer, an MoE layer, and both kinds of latent attention.
    for (int kind = 0; kind < (family.names.is_transposed ? 1 : 4); ++kind) {
      kind == 1 ? model.flags.set_num_experts(1) : model.flags.clear_num_experts();
      model.flags.set_multi_latent_attention(kind >= 2);
      model.flags.set_q_lora_rank(kind / 3);
      for (const StoredTensor& tensor : LayerTensors(family.names, model, 0, Experts::kSeparate)) {
        if (tensor.shape.size() != 2) continue;
        Matrices& matrices = all[std::string(absl::StripSuffix(tensor.name, ".weight"))] = {};
        for (const StoredTensor::RowBlock& block : tensor.row_blocks)
          matrices.push_back(block.name);
      }
    }
  }
  return all;
}

bool IsNumber(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, absl::ascii_isdigit);
}

// Puts `numbers` in place of the name's own, in turn, and returns those.
Matrices SwapNumbers(std::string& name, const Matrices& numbers) {
  Matrices words = absl::StrSplit(name, '.');
  Matrices own;
  for (std::string& word : words) {
    if (IsNumber(word) && own.size() < numbers.size())
      own.push_back(std::exchange(word, numbers[own.size()]));
  }
  name = absl::StrJoin(words, ".");
  return own;
}

// Where a logical factor's elements lie in a stored tensor: `step` apart, from `first` on.
struct FactorPlace {
  SafetensorsFiles::Entry entry;
  int64_t first = 0;
  int64_t size = 0;
  int64_t step = 1;
};

class FactorReader {
 public:
  FactorReader(std::shared_ptr<SafetensorsFiles> files, std::map<std::string, FactorPlace> places)
      : files_(std::move(files)), places_(std::move(places)) {}

  absl::Status operator()(const std::string& name, int64_t first, std::span<float> values) {
    const auto found = places_.find(name);
    if (found == places_.end() || first + std::ssize(values) > found->second.size)
      return absl::InternalError(absl::StrCat("The adapters have no ", Quoted(name), "."));
    const FactorPlace& place = found->second;
    if (place.step == 1) return files_->Read(place.entry, place.first + first, values);
    // A layer's two fused B are read in turn for each expert.
    if (!whole_.contains(place.entry.offset)) {
      if (whole_.size() == 2) whole_.clear();
      std::vector<float> all(place.entry.shape[0] * place.entry.shape[1]);
      ABSL_RETURN_IF_ERROR(files_->Read(place.entry, 0, all));
      whole_[place.entry.offset] = std::move(all);
    }
    const std::vector<float>& all = whole_[place.entry.offset];
    for (float& value : values) value = all[place.first + place.step * first++];
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<SafetensorsFiles> files_;
  std::map<std::string, FactorPlace> places_;
  std::map<int64_t, std::vector<float>> whole_;  // Keyed by the offset in the file.
};

}  // namespace

bool IsAdapterFolder(const std::filesystem::path& folder) {
  std::error_code ignored;
  return !folder.empty() && std::filesystem::exists(folder / kAdapterConfigName, ignored) &&
         !IsModelFolder(folder);
}

absl::StatusOr<PeftFolder> PeftFolder::Open(const std::filesystem::path& folder) {
  PeftFolder peft;
  peft.file_ = folder / kAdapterWeightsName;
  ABSL_ASSIGN_OR_RETURN(peft.config_, ReadPeftConfig(folder));
  ABSL_ASSIGN_OR_RETURN(SafetensorsFiles tensors, SafetensorsFiles::OpenOne(peft.file_));
  peft.tensors_ = std::make_shared<SafetensorsFiles>(std::move(tensors));
  for (const auto& [key, entry] : peft.tensors_->entries()) {
    std::string_view name = key;
    // PEFT saves an adapted output layer's own weight too.
    if (name.ends_with("lm_head.base_layer.weight")) continue;
    const bool is_a = absl::ConsumeSuffix(&name, ".lora_A.weight");
    const bool is_factor = is_a || absl::ConsumeSuffix(&name, ".lora_B.weight");
    if (!is_factor || !entry.is_float() || entry.shape.size() != 2 ||
        peft.tensors_->Find(absl::StrCat(name, is_a ? ".lora_B.weight" : ".lora_A.weight")) ==
            nullptr) {
      return Refusal(peft.file_,
                     absl::StrCat("has ", Quoted(key),
                                  ", which is not one of a linear layer's two LoRA factors. Merge "
                                  "the adapter with PEFT, and load that model."));
    }
    if (is_a) {
      ABSL_RETURN_IF_ERROR(peft.AddModule(std::string(name)));
    }
  }
  if (peft.modules_.empty()) return Refusal(peft.file_, "has no adapter. Save it again with PEFT.");
  return peft;
}

absl::Status PeftFolder::AddModule(const std::string& name) {
  static const auto* const known = new std::map(MatricesByModule());
  Module& module = modules_.emplace_back(Module{name, *tensors_->Find(name + ".lora_A.weight"),
                                                *tensors_->Find(name + ".lora_B.weight")});
  std::string usual(absl::StripPrefix(name, kPeftPrefix));
  const Matrices numbers = SwapNumbers(usual, {"0", "0"});
  // With both fused tensors adapted, PEFT wraps gate_up_proj's adapter within down_proj's.
  const bool has_down =
      std::ranges::any_of(config_.target_parameters,
                          [](const std::string& target) { return target.ends_with("down_proj"); });
  if (usual.ends_with(".0.mlp.experts.base_layer") ||
      (usual.ends_with(".0.mlp.experts") && !has_down)) {
    module.matrices = {"layers.0.experts.*.gate.weight", "layers.0.experts.*.up.weight"};
  } else if (usual.ends_with(".0.mlp.experts")) {
    module.matrices = {"layers.0.experts.*.down.weight"};
  } else if (const auto found = known->find(usual); found != known->end()) {
    module.matrices = found->second;
  } else {
    return Refusal(file_, absl::StrCat("adapts ", Quoted(name),
                                       ", which is no linear layer that Ballast knows. Merge the "
                                       "adapter with PEFT, and load that model."));
  }
  for (std::string& matrix : module.matrices) SwapNumbers(matrix, numbers);
  return absl::OkStatus();
}

v1::Args PeftFolder::Flags() const {
  std::set<std::string> targets;
  for (const Module& module : modules_) {
    std::string kind = layout::KindOf(module.matrices.front());
    if (module.matrices.size() > 1)
      kind = kind == "attention.query" ? "attention.qkv" : "experts.fc1";
    if (kind == "experts.fc1" && config_.gate_up_rank > 0)
      absl::StrAppend(&kind, ":", config_.gate_up_rank);
    targets.insert(kind);
  }
  v1::Args flags;
  flags.mutable_lora_target_modules()->Assign(targets.begin(), targets.end());
  flags.set_lora_r(static_cast<int32_t>(config_.rank));
  flags.set_lora_alpha(config_.alpha);
  return flags;
}

int64_t PeftFolder::elements() const {
  int64_t total = 0;
  for (const Module& module : modules_)
    total += module.a.shape[0] * module.a.shape[1] + module.b.shape[0] * module.b.shape[1];
  return total;
}

// Expert e of E has the rows e * rank + j of a fused A, and the columns j * E + e of a fused B.
absl::StatusOr<TensorReader> PeftFolder::ReaderFor(const layout::ModelShape& shape) const {
  std::map<std::string, layout::LoraFactors> wanted = layout::FactorsByMatrix(shape);
  const auto misfit = [this](const std::string& what) {
    return Refusal(
        file_,
        absl::StrCat(
            "does not fit the model at ", Quoted(what),
            ". Use the base that it was made for. Every layer must have the same adapters."));
  };
  std::map<std::string, FactorPlace> places;
  for (const Module& module : modules_) {
    const int64_t experts =
        absl::StrContains(module.matrices.front(), '*') ? std::max(1, shape.experts) : 1;
    for (int64_t expert = 0; expert < experts; ++expert) {
      int64_t row = 0;
      for (const std::string& matrix : module.matrices) {
        const auto found =
            wanted.extract(absl::StrReplaceAll(matrix, {{"*", absl::StrCat(expert)}}));
        if (found.empty()) return misfit(module.name);
        const auto& [a, b, rank, rows, columns] = found.mapped();
        if (module.a.shape != std::vector{experts * rank, columns} ||
            module.b.shape[1] != experts * rank)
          return misfit(module.name);
        places[a] = {module.a, expert * rank * columns, rank * columns};
        places[b] = {module.b, row * rank * experts + expert, rows * rank, experts};
        row += rows;
      }
      if (row != module.b.shape[0]) return misfit(module.name);
    }
  }
  if (!wanted.empty()) return misfit(wanted.begin()->first);
  return FactorReader(tensors_, std::move(places));
}

}  // namespace ballast::hugging_face
