#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "ballast/v1/layouts.pb.h"
#include "ballast/v1/plan.pb.h"
#include "features/layouts/candidates.h"
#include "features/layouts/weights.h"
#include "features/memory/estimate.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

struct SearchInput {
  SearchSpace space;
  JobConfig job;  // The job under any layout that it can have.
  v1::Facts facts;
  v1::RateSettings rates;  // They must be complete.
  bool on_gpu = false;
  // Resolves the job under a layout. It returns nothing if the job's rules refuse that.
  std::function<std::optional<JobConfig>(const Layout&)> resolve;
};

// A best-first search for layouts. A candidate's place in the queue is a lower bound on its cost,
// which is made exact only once the candidate comes first, so few are ever laid out in full.
//
// Its work is limited by a count and not by a clock, so equal inputs give equal answers. A unit of
// work is about a microsecond. The layouts that it returns point into it.
class Search {
 public:
  Search(SearchInput input, int64_t work);

  // Passes the layouts that fit in `limit` bytes to `take`, fastest first, until that returns
  // false. Each recomputes as little as will fit. `is_wanted` lets a layout be skipped unseen.
  void ForEachThatFits(int64_t limit, const std::function<bool(const Layout&)>& is_wanted,
                       const std::function<bool(const Layout&)>& take);

  // The layout with the lowest peak, if the job has any. It has `work` of its own.
  std::optional<Layout> Smallest(int64_t work);

  // False once a candidate has been passed over for lack of work.
  bool is_complete() const { return is_complete_; }

 private:
  using Stages = std::vector<FixedMemory>;
  // TP, the split, EP, the sharding and whether CP is above 1, which are all of a candidate that
  // its `Stages` depend on.
  using StateKey = std::tuple<int, const StageSplit*, int, Sharding, bool>;

  static StateKey KeyOf(const Layout& layout);

  // If less work than that is left, these two return false and mark the search incomplete.
  bool HasLeft(int64_t work);
  bool Spend(int64_t work);
  // The work of one estimate of a step's time, and of laying out the state of all stages.
  int64_t TimeWork(const Layout& layout) const;
  int64_t StateWork(const Layout& layout) const;

  double Seconds(const Layout& layout);
  int64_t Peak(const Layout& layout, const Stages& fixed);
  const Stages& Floor(const Layout& layout);
  // Null if the job's rules refuse the layout, or the work does not suffice.
  const Stages* Exact(const Layout& layout);
  // Sets the cheapest recomputation under which the layout fits, or returns false.
  bool Fit(Layout& layout, const Stages& fixed, int64_t limit);
  // Sets the recomputation that needs the least memory, and returns that peak.
  int64_t Shrink(Layout& layout, const Stages& fixed);

  SearchInput input_;  // Its `job` is changed to whichever layout is being estimated.
  ModelWeights weights_;
  int64_t work_left_;
  bool is_complete_ = true;
  std::deque<StageSplit> splits_;
  std::vector<std::pair<double, Layout>> candidates_;  // With their times without recomputation.
  std::map<StateKey, Stages> floors_;
  std::map<StateKey, Stages> exact_;
};

}  // namespace ballast::features::layouts
