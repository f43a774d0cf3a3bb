#include "worker/trainer/model/moe/token_dispatcher.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include <ATen/ops/bucketize.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/permute.h"

namespace ballast::model {
namespace {

// Returns the sizes of groups from their ends, which are on the host.
std::vector<int64_t> GroupSizes(const at::Tensor& ends) {
  const std::span all(ends.const_data_ptr<int32_t>(), ends.numel());
  std::vector<int64_t> sizes(all.size());
  std::adjacent_difference(all.begin(), all.end(), sizes.begin());
  return sizes;
}

}  // namespace

TokenDispatcher::TokenDispatcher(const distributed::ProcessGroup& group,
                                 const params::ExpertSlots& slots, int experts, int layer)
    : group_(group),
      layer_(layer),
      slots_(slots.size()),
      device_(slots.flats().front().weight.device()) {
  set_placement(placement::Placement::InOrder(experts, group.size()));
  if (group.size() > 1 && slots_ > placement_.slots_per_rank())
    replicas_ = std::make_unique<ExpertReplicas>(slots, group);
}

void TokenDispatcher::set_placement(placement::Placement placement) {
  placement_ = std::move(placement);
  std::vector<int64_t> homes;
  for (const int slot : placement_.SlotOfExpert()) {
    homes.push_back(placement_.RankOfSlot(slot) * slots_ + slot % placement_.slots_per_rank());
  }
  homes.push_back(group_.size() * slots_);
  home_of_ = base::ToDevice(at::tensor(homes, at::kLong), device_);
}

std::unique_ptr<Dispatch> TokenDispatcher::Start(const at::Tensor& hidden, const Routing& routing,
                                                 const ForwardContext& context) const {
  MoeStats* const stats = context.is_recompute ? nullptr : context.moe_stats;
  // Padding takes the way of a dropped token, but is not one.
  if (stats != nullptr)
    stats->of(layer_).dropped -= context.Padding(hidden.size(0)) * routing.experts.size(1);
  if (group_.size() == 1) return StartLocal(hidden, routing, stats);

  const bool uses_replicas = replicas_ != nullptr && context.training;
  std::vector<int64_t> pairs_by_destination;
  AllToAllPlan plan =
      Plan(uses_replicas
               ? SharedDestinations(routing.experts, context.starts_step && !context.is_recompute)
               : HomeDestinations(routing.experts),
           pairs_by_destination);
  if (stats != nullptr) {
    Count(plan, pairs_by_destination,
          uses_replicas ? replicas_->replica_map() : placement::ReplicaMap(), stats->of(layer_));
  }
  return StartAllToAllDispatch(group_, std::move(plan), hidden, routing.weights);
}

std::unique_ptr<Dispatch> TokenDispatcher::StartLocal(const at::Tensor& hidden,
                                                      const Routing& routing,
                                                      MoeStats* stats) const {
  kernels::Permutation sorted =
      kernels::SortByGroup(HomeDestinations(routing.experts), placement_.slots());
  const int64_t pairs = routing.experts.numel();
  if (stats != nullptr)
    stats->CountOnDevice(layer_, sorted.groups.ends(), placement_.expert_in_slot, pairs);
  // A GPU's host does not know how many pairs were dropped, so all of them get room.
  const int64_t rows = hidden.is_cpu() ? sorted.groups[placement_.slots() - 1].end : pairs;
  return std::make_unique<LocalDispatch>(
      ExpertBatch{hidden, routing.weights, std::move(sorted), rows});
}

at::Tensor TokenDispatcher::HomeDestinations(const at::Tensor& choices) const {
  return home_of_.take(choices);
}

// In the order of their tokens, an expert's pairs form one run for its home and one for each
// replica.
at::Tensor TokenDispatcher::SharedDestinations(const at::Tensor& choices,
                                               bool chooses_replicas) const {
  const size_t experts = placement_.slots();
  const kernels::Permutation sorted = kernels::SortByGroup(choices, placement_.slots());
  const std::vector<int64_t> counts =
      group_.AllGatherValues(GroupSizes(sorted.groups.ends().cpu()));
  std::vector<int64_t> totals(experts);
  for (size_t i = 0; i < counts.size(); ++i) totals[i % experts] += counts[i];
  if (chooses_replicas) replicas_->Choose(totals, placement_);

  // The first run is that of the dropped pairs, whose row is -1.
  std::vector<int64_t> run_ends = {0};
  std::vector<int64_t> destinations = {group_.size() * slots_};
  const auto shares = placement::ShareTokens(totals, placement_, replicas_->replica_map());
  for (size_t expert = 0; expert < experts; ++expert) {
    std::vector<int64_t> by_source(group_.size());
    for (size_t source = 0; source < by_source.size(); ++source)
      by_source[source] = counts[source * experts + expert];
    const auto split = placement::SplitBySource(shares[expert], std::move(by_source));
    for (size_t i = 0; i < split.size(); ++i) {
      run_ends.push_back(run_ends.back() + split[i][group_.index()]);
      destinations.push_back(shares[expert][i].rank * slots_ + shares[expert][i].slot);
    }
  }
  const auto on_device = [this](const std::vector<int64_t>& values) {
    return base::ToDevice(at::tensor(values, at::kLong), device_);
  };
  return on_device(destinations)
      .take(at::bucketize(sorted.row_of, on_device(run_ends), /*out_int32=*/false, /*right=*/true));
}

AllToAllPlan TokenDispatcher::Plan(at::Tensor destinations,
                                   std::vector<int64_t>& pairs_by_destination) const {
  const int ranks = group_.size();
  const int64_t all_slots = ranks * slots_;
  // [local_tokens, ranks + 1]: column r holds r if the token goes to rank r. Dropped pairs fill the
  // last column, which is in no group.
  const at::Tensor rank_of = destinations.div(slots_, "trunc");
  const at::Tensor visits =
      at::full({destinations.size(0), ranks + 1}, ranks, destinations.options())
          .scatter_(1, rank_of, rank_of);
  const kernels::Permutation by_rank = kernels::SortByGroup(visits, ranks);
  const at::Tensor ends =
      at::cat({kernels::SortByGroup(destinations, all_slots).groups.ends(), by_rank.groups.ends()})
          .cpu();
  pairs_by_destination = GroupSizes(ends.slice(0, 0, all_slots));

  AllToAllPlan plan{.slots = slots_,
                    .destinations = std::move(destinations),
                    .message_row_of = by_rank.row_of,
                    .tokens = {.to = GroupSizes(ends.slice(0, all_slots))},
                    .slot_ends = std::vector<int64_t>(slots_)};
  // Each rank is told how many pairs it gets for each slot, and then how many tokens.
  std::vector<int64_t> told;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::span pairs = std::span(pairs_by_destination).subspan(rank * slots_, slots_);
    told.insert(told.end(), pairs.begin(), pairs.end());
    told.push_back(plan.tokens.to[rank]);
    plan.pairs.to.push_back(std::reduce(pairs.begin(), pairs.end()));
  }
  const std::vector<int64_t> heard = group_.AllToAllValues(told);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::span pairs = std::span(heard).subspan(rank * (slots_ + 1), slots_);
    std::ranges::transform(pairs, plan.slot_ends, plan.slot_ends.begin(), std::plus());
    plan.pairs.from.push_back(std::reduce(pairs.begin(), pairs.end()));
    plan.tokens.from.push_back(heard[rank * (slots_ + 1) + slots_]);
  }
  std::partial_sum(plan.slot_ends.begin(), plan.slot_ends.end(), plan.slot_ends.begin());
  return plan;
}

void TokenDispatcher::Count(const AllToAllPlan& plan,
                            const std::vector<int64_t>& pairs_by_destination,
                            const placement::ReplicaMap& replicas, MoeLayerStats& stats) const {
  stats.replicas = 0;
  for (int rank = 0; rank < group_.size(); ++rank) {
    int64_t destination = rank * slots_;
    for (const int expert : placement_.ExpertsOn(rank))
      stats.sent[expert] += pairs_by_destination[destination++];
    if (replicas.empty()) continue;
    for (const int expert : replicas[rank])
      stats.sent[expert] += pairs_by_destination[destination++];
    stats.replicas += std::ssize(replicas[rank]);
  }
  stats.dropped +=
      plan.destinations.numel() - std::reduce(plan.pairs.to.begin(), plan.pairs.to.end());
  stats.received += plan.slot_ends.back();
}

}  // namespace ballast::model
