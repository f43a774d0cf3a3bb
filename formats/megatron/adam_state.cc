#include "formats/megatron/adam_state.h"

#include "absl/status/status_macros.h"
#include "formats/megatron/refusal.h"
#include "formats/megatron/tensor_view.h"
#include "layout/range.h"

namespace ballast::megatron {
namespace {

// PyTorch counts steps for each parameter, and Apex and Transformer Engine for each group.
const Value& StepOf(const Value& inner) {
  constexpr size_t kMaxGroups = 64;
  for (size_t i = 0; i < kMaxGroups; ++i) {
    if (const Value& step = inner["param_groups"].At(i)["step"]; step.Count() > 0) return step;
  }
  for (const auto& [key, value] : inner["state"].Entries()) {
    if (key->text == "common_step") return *value;
    if (!(*value)["step"].is_none()) return (*value)["step"];
  }
  return Value::None();
}

}  // namespace

std::vector<const Value*> ChainedOptimizers(const Value& optimizer) {
  constexpr size_t kMaxChained = 8;
  std::vector<const Value*> chain;
  if (optimizer.kind == Value::Kind::kList) chain = optimizer.items;
  for (const auto& [key, value] : optimizer.Entries()) {
    if (key->kind == Value::Kind::kInteger) chain.push_back(value);
  }
  return chain.empty() || chain.size() > kMaxChained ? std::vector{&optimizer} : chain;
}

const Value& InnerOptimizer(const Value* optimizer) {
  const Value& inner = (*optimizer)["optimizer"];
  return inner.is_none() ? *optimizer : inner;
}

absl::StatusOr<int64_t> AdamSteps(const Value& optimizer, OpenArchives& archives,
                                  const ArchivePlace& place) {
  for (const Value* one : ChainedOptimizers(optimizer)) {
    Value step = StepOf(InnerOptimizer(one));
    if (const std::optional<TensorView> view = TensorView::Of(step)) {
      float count = 0;
      ABSL_RETURN_IF_ERROR(ReaderOf(archives, place, *view)(0, {&count, 1}));
      step = {.kind = Value::Kind::kReal, .real = count};
    }
    if (step.Count()) return *step.Count();
  }
  return StateIsLeft("it does not say how many steps Adam has taken");
}

std::optional<std::vector<BucketSlot>> PlaceInBuckets(std::span<const int64_t> parameters,
                                                      std::span<const int64_t> buckets) {
  constexpr int64_t kAlignment = 64;
  std::vector<BucketSlot> slots(parameters.size());
  BucketSlot next;
  for (size_t i = parameters.size(); i-- > 0;) {
    if (next.bucket == buckets.size()) return std::nullopt;
    const int64_t end = next.offset + parameters[i];
    if (end > buckets[next.bucket]) return std::nullopt;
    slots[i] = next;
    next.offset = layout::RoundUp(end, kAlignment);
    if (next.offset >= buckets[next.bucket]) next = {next.bucket + 1, 0};
  }
  if (next.bucket != buckets.size()) return std::nullopt;
  return slots;
}

}  // namespace ballast::megatron
