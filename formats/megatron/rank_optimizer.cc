// The part of `rank_file.h` that finds the optimizer's state. The torch format knows a parameter's
// state only by its position, so this repeats how Megatron orders them.
#include <algorithm>
#include <map>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "formats/megatron/adam_state.h"
#include "formats/megatron/folder.h"
#include "formats/megatron/rank_file.h"
#include "formats/megatron/refusal.h"

namespace ballast::megatron {
namespace {

using Tensors = std::vector<RankTensor*>;

absl::Status StateDoesNotFit() {
  return StateIsLeft("its parameters are not in an order that Ballast knows");
}

bool IsOfExperts(const RankTensor& tensor) { return absl::StrContains(tensor.key, ".experts."); }

// With `has_expert_optimizer`, it picks either the experts' parameters or the others.
Tensors ParametersOf(RankChunk& chunk, bool has_expert_optimizer, bool of_experts) {
  Tensors parameters;
  for (RankTensor& tensor : chunk.tensors) {
    if (tensor.key.ends_with(".expert_bias")) continue;
    if (!has_expert_optimizer || IsOfExperts(tensor) == of_experts) parameters.push_back(&tensor);
  }
  return parameters;
}

bool SetArray(RankTensor& tensor, Array array, const Value& value) {
  std::optional<TensorView>& view = tensor.arrays[array];
  if (view) return false;
  view = TensorView::Of(value);
  return view && view->sizes == tensor.weights().sizes;
}

// A group has the parameters with or without weight decay, of the experts or of the rest.
absl::Status AddGroup(const Value& group, const std::map<int64_t, const Value*>& states,
                      const Value& masters, bool has_expert_optimizer, RankFile& file) {
  if (group["params"].items.empty()) return absl::OkStatus();
  Tensors members;
  for (RankChunk& chunk : file.chunks) {
    for (RankTensor* tensor :
         ParametersOf(chunk, has_expert_optimizer, group["is_expert_parallel"].integer != 0)) {
      const bool decays = tensor->weights().sizes.size() != 1 && !tensor->key.ends_with(".bias");
      if (decays == (group["wd_mult"].Number() != 0)) members.push_back(tensor);
    }
  }
  if (members.size() != group["params"].items.size()) return StateDoesNotFit();
  size_t next_master = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    const auto state = states.find(group["params"].At(i).Count().value_or(-1));
    if (state == states.end()) return StateDoesNotFit();
    for (const Array array : {kFirstMoment, kSecondMoment}) {
      if (!SetArray(*members[i], array, (*state->second)[kArrayNames[array]]))
        return StateDoesNotFit();
    }
    if (members[i]->weights().type == TensorView::Type::kF32 || masters.is_none()) continue;
    if (!SetArray(*members[i], kMasterWeights, masters.At(next_master++))) return StateDoesNotFit();
  }
  return absl::OkStatus();
}

absl::Status AddWholeState(const std::vector<const Value*>& chain, RankFile& file) {
  constexpr size_t kMaxGroups = 64;
  for (const Value* optimizer : chain) {
    const Value& inner = InnerOptimizer(optimizer);
    const std::vector<const Value*>& groups = inner["param_groups"].items;
    if (groups.size() > kMaxGroups) return StateDoesNotFit();
    std::map<int64_t, const Value*> states;
    for (const auto& [id, state] : inner["state"].Entries()) states[id->integer] = state;
    const bool has_expert_optimizer =
        chain.size() > 1 || std::ranges::any_of(groups, [](const Value* group) {
          return (*group)["is_expert_parallel"].integer != 0;
        });
    for (size_t i = 0; i < groups.size(); ++i) {
      ABSL_RETURN_IF_ERROR(AddGroup(*groups[i], states, (*optimizer)["fp32_from_fp16_params"].At(i),
                                    has_expert_optimizer, file));
    }
  }
  return absl::OkStatus();
}

// A buffer holds one model chunk's parameters. Its only entry is named for its dtypes.
absl::Status AddBuffer(const Value& buffer, const Tensors& members) {
  if (buffer.Entries().size() != 1) return StateDoesNotFit();
  const Value& arrays = *buffer.Entries().front().second;
  Sizes sizes;
  for (const RankTensor* tensor : members) sizes.push_back(tensor->weights().elements());
  for (const Array array : {kMasterWeights, kFirstMoment, kSecondMoment}) {
    const std::optional<TensorView> flat = TensorView::Of(arrays[kArrayNames[array]]);
    if (!flat || flat->ContiguousElements() != flat->elements()) return StateDoesNotFit();
    const auto slots = PlaceInBuckets(sizes, Sizes{flat->elements()});
    if (!slots) return StateDoesNotFit();
    for (size_t i = 0; i < members.size(); ++i)
      members[i]->arrays[array] = flat->Reshaped((*slots)[i].offset, members[i]->weights().sizes);
  }
  return absl::OkStatus();
}

absl::Status AddDistributedState(OpenArchives& archives, RankFile& file) {
  file.state_place = {file.place.file.parent_path() / kDistributedStateName};
  if (std::error_code ignored; !std::filesystem::exists(file.state_place.file, ignored))
    return StateIsLeft(absl::StrCat(Quoted(file.state_place.file.string()), " is missing"));
  ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives.At(file.state_place));
  ABSL_ASSIGN_OR_RETURN(const Pickle pickle, archive->ReadPickle());
  const Value& root = pickle.root();
  const auto chain = root.kind == Value::Kind::kList ? root.items : std::vector{&root};
  if (chain.size() > 2) return StateDoesNotFit();
  for (size_t link = 0; link < chain.size(); ++link) {
    if (chain[link]->is_none()) continue;
    std::map<int64_t, const Value*> buffers;
    for (const auto& [key, buffer] : chain[link]->Entries()) {
      if (key->kind == Value::Kind::kInteger) buffers[key->integer] = buffer;
    }
    int64_t next = 0;
    for (RankChunk& chunk : file.chunks) {
      const Tensors members = ParametersOf(chunk, chain.size() > 1, link == 1);
      if (members.empty()) continue;
      if (!buffers.contains(next)) return StateDoesNotFit();
      ABSL_RETURN_IF_ERROR(AddBuffer(*buffers[next++], members));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddAdamState(const Value& pickle, OpenArchives& archives, RankFile& file) {
  const std::vector<const Value*> chain = ChainedOptimizers(pickle["optimizer"]);
  // The distributed optimizer leaves only its groups' settings in the rank's own file.
  return InnerOptimizer(chain.front())["state"].is_none() ? AddDistributedState(archives, file)
                                                          : AddWholeState(chain, file);
}

}  // namespace ballast::megatron
