#include "features/layouts/search.h"

#include <algorithm>
#include <queue>
#include <set>
#include <utility>

#include "features/layouts/job_config.h"
#include "features/layouts/stage_split.h"
#include "features/layouts/state_floor.h"
#include "features/layouts/step_time.h"

namespace ballast::features::layouts {
namespace {

constexpr int64_t kResolveWork = 1000;

// How much of a queued candidate's memory is known.
enum class Known { kNothing, kFloor, kExact };

struct Queued {
  double cost = 0;
  size_t order = 0;  // Of equal costs the earlier candidate wins, which has the simpler layout.
  Known known = Known::kNothing;
  Layout layout;

  bool operator>(const Queued& other) const {
    return std::pair(cost, order) > std::pair(other.cost, other.order);
  }
};

using Queue = std::priority_queue<Queued, std::vector<Queued>, std::greater<>>;

Queued Pop(Queue& queue) {
  const Queued first = queue.top();
  queue.pop();
  return first;
}

}  // namespace

Search::Search(SearchInput input, int64_t work)
    : input_(std::move(input)), weights_(input_.job.engine.model.shape), work_left_(work / 2) {
  // Half of the work is kept back, so that the candidates found so far can always be examined.
  const SearchSpace& space = input_.space;
  for (const int stages : StageCounts(space)) {
    if (!is_complete_ || !Spend(int64_t{stages} * space.args.num_layers())) break;
    for (StageSplit& split :
         SplitsOf(space.args, input_.job.engine.model.shape, weights_, stages)) {
      if (!is_complete_) break;
      for (const Layout& layout : Candidates(space, splits_.emplace_back(std::move(split)))) {
        if (!Spend(TimeWork(layout))) break;
        candidates_.emplace_back(Seconds(layout), layout);
      }
    }
  }
  work_left_ += work / 2;
}

void Search::ForEachThatFits(int64_t limit, const std::function<bool(const Layout&)>& is_wanted,
                             const std::function<bool(const Layout&)>& take) {
  Queue queue;
  for (const auto& [seconds, layout] : candidates_)
    queue.push({seconds, queue.size(), Known::kNothing, layout});
  // Some work is kept back to lay out the candidates that have passed their floor.
  const int64_t reserve = work_left_ / 3;
  bool has_taken = false;
  while (!queue.empty()) {
    Queued next = Pop(queue);
    if (!is_wanted(next.layout)) continue;
    if (next.known == Known::kExact) {
      const int64_t work = kResolveWork + StateWork(next.layout);
      if (std::exchange(has_taken, true) && !Spend(work)) return;
      if (!take(next.layout)) return;
      continue;
    }
    const bool has_floor = next.known == Known::kFloor;
    if (!HasLeft(has_floor ? 1 : reserve)) continue;
    const Stages* fixed = has_floor ? Exact(next.layout) : &Floor(next.layout);
    if (fixed == nullptr || !Fit(next.layout, *fixed, limit)) continue;
    queue.push(
        {Seconds(next.layout), next.order, has_floor ? Known::kExact : Known::kFloor, next.layout});
  }
}

std::optional<Layout> Search::Smallest(int64_t work) {
  work_left_ = work / 2;
  // A larger micro-batch never needs less, so only the first of each kind is tried.
  std::set<std::tuple<StateKey, bool, int>> kinds;
  Queue queue;
  for (const auto& [seconds, layout] : candidates_) {
    if (!kinds.emplace(KeyOf(layout), layout.sequence_parallel, layout.context_parallel).second)
      continue;
    if (!HasLeft(1)) break;
    Queued entry{0, queue.size(), Known::kFloor, layout};
    entry.cost = static_cast<double>(Shrink(entry.layout, Floor(layout)));
    queue.push(entry);
  }
  work_left_ += work / 2;
  while (!queue.empty()) {
    Queued next = Pop(queue);
    if (next.known == Known::kExact) return next.layout;
    const Stages* fixed = Exact(next.layout);
    if (fixed == nullptr) continue;
    next.cost = static_cast<double>(Shrink(next.layout, *fixed));
    next.known = Known::kExact;
    queue.push(next);
  }
  return std::nullopt;
}

Search::StateKey Search::KeyOf(const Layout& layout) {
  return {layout.tensor_parallel, layout.split, layout.expert_parallel, layout.sharding,
          layout.context_parallel > 1};
}

bool Search::HasLeft(int64_t work) {
  is_complete_ = is_complete_ && work <= work_left_;
  return work <= work_left_;
}

bool Search::Spend(int64_t work) {
  if (!HasLeft(work)) return false;
  work_left_ -= work;
  return true;
}

int64_t Search::TimeWork(const Layout& layout) const {
  const int64_t stages = layout.split->stages;
  return 1 + std::ssize(weights_.layers) / 16 + stages * stages * layout.split->chunks / 512;
}

int64_t Search::StateWork(const Layout& layout) const {
  const ModelConfig& model = input_.job.engine.model;
  const int64_t tensors =
      std::ssize(weights_.layers) * (12 + 2 * model.shape.experts / layout.expert_parallel);
  return tensors * (model.shape.lora || model.dpo ? 4 : 1) + input_.space.world / 64;
}

double Search::Seconds(const Layout& layout) {
  ApplyLayout(layout, input_.job);
  return EstimateStepTime(input_.job, weights_, input_.facts, input_.rates, input_.on_gpu).total();
}

int64_t Search::Peak(const Layout& layout, const Stages& fixed) {
  // Each stage's schedule is played through, for a number of rounds that grows with the stages.
  const int64_t stages = layout.split->stages;
  work_left_ -= TimeWork(layout) + stages * stages * layout.split->chunks / 16;
  ApplyLayout(layout, input_.job);
  int64_t peak = 0;
  for (int stage = 0; stage < layout.split->stages; ++stage) {
    peak = std::max(
        peak, EstimateStagePeak(input_.job, input_.facts, input_.on_gpu, stage, fixed[stage]));
  }
  return peak;
}

const Search::Stages& Search::Floor(const Layout& layout) {
  Stages& floor = floors_[KeyOf(layout)];
  if (!floor.empty()) return floor;
  work_left_ -= TimeWork(layout);
  ApplyLayout(layout, input_.job);
  return floor = StateFloor(input_.job, weights_, input_.on_gpu);
}

const Search::Stages* Search::Exact(const Layout& layout) {
  Stages& stages = exact_[KeyOf(layout)];
  if (!stages.empty()) return &stages;
  if (!Spend(kResolveWork + StateWork(layout))) return nullptr;
  const std::optional<JobConfig> job = input_.resolve(layout);
  if (!job) return nullptr;
  for (int stage = 0; stage < job->grid.stages; ++stage)
    stages.push_back(EstimateFixedMemory(*job, input_.facts, input_.on_gpu, stage));
  return &stages;
}

bool Search::Fit(Layout& layout, const Stages& fixed, int64_t limit) {
  if (std::ranges::max(fixed, {}, &FixedMemory::bytes).bytes > limit) return false;
  const auto fits = [&](Recompute recompute) {
    layout.recompute = recompute;
    return Peak(layout, fixed) <= limit;
  };
  const auto fits_with = [&](int layers) {
    return fits({layers}) || (input_.space.may_recompute_activation && fits({layers, true}));
  };
  if (fits_with(0)) return true;
  // Each further layer lowers the peak but the last, which may raise it.
  int enough = layout.split->most_layers - 1;
  if (!fits_with(enough)) return fits({enough + 1});
  for (int too_few = 0; enough - too_few > 1;) {
    const int middle = (too_few + enough) / 2;
    (fits_with(middle) ? enough : too_few) = middle;
  }
  return fits_with(enough);
}

int64_t Search::Shrink(Layout& layout, const Stages& fixed) {
  Layout trial = layout;
  int64_t least = INT64_MAX;
  const int all = layout.split->most_layers;
  for (const Recompute recompute :
       {Recompute{all - 1}, {all - 1, input_.space.may_recompute_activation}, {all}}) {
    trial.recompute = recompute;
    if (const int64_t peak = Peak(trial, fixed); peak < least) {
      least = peak;
      layout = trial;
    }
  }
  return least;
}

}  // namespace ballast::features::layouts
