#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "ballast/v1/event.pb.h"
#include "server/page/series.h"

namespace ballast::server::page {

// The mean, minimum and maximum of the finite samples. All three are NaN if there are none.
class Statistic {
 public:
  Statistic() = default;
  explicit Statistic(double sample);
  void Merge(const Statistic& later);

  double mean() const;
  double low() const { return low_; }
  double high() const { return high_; }

 private:
  int64_t count_ = 0;
  double sum_ = 0;
  double low_ = std::numeric_limits<double>::quiet_NaN();
  double high_ = std::numeric_limits<double>::quiet_NaN();
};

// The metrics of one training step, or of several consecutive ones after `Merge`.
struct StepStats {
  Statistic loss;
  Statistic imbalance;
  Statistic static_imbalance;
  int64_t tokens = 0;
  double seconds = 0;
  int64_t skipped = 0;

  void Merge(const StepStats& later);
};

struct RankTokens {
  // Each expert-parallel rank's tokens, summed over `steps` steps.
  std::vector<int64_t> sums;
  int64_t steps = 1;

  void Merge(const RankTokens& later);
};

// The totals of one or more placement updates that moved at least one expert.
struct Migrations {
  int64_t count = 1;
  int64_t experts_moved = 0;
  int64_t bytes = 0;
  double seconds = 0;
  Statistic imbalance_before;
  Statistic imbalance_after;

  void Merge(const Migrations& later);
};

// A job's training curves, in memory that does not grow with the job's length. If a restarted job
// repeats an iteration, everything recorded from that iteration on is dropped. Not thread-safe.
class History {
 public:
  static constexpr size_t kMaxPoints = 512;
  // With many ranks, `rank_tokens()` has fewer points, down to `kMinRankPoints`.
  static constexpr size_t kMaxRankValues = 16384;
  static constexpr size_t kMinRankPoints = 16;

  // The job's events must be added in order.
  void Add(const v1::Event& event);

  // The cursor of the last event that was added.
  int64_t cursor() const { return cursor_; }
  const Series<StepStats>& steps() const { return steps_; }
  const Series<RankTokens>& rank_tokens() const { return rank_tokens_; }
  const Series<Statistic>& validation_loss() const { return validation_loss_; }
  const Series<Statistic>& test_loss() const { return test_loss_; }
  const Series<Migrations>& migrations() const { return migrations_; }
  const std::optional<v1::StepEvent>& last_step() const { return last_step_; }
  // The summary is cleared if another step follows it.
  const std::optional<v1::SummaryEvent>& summary() const { return summary_; }

 private:
  void AddStep(const v1::StepEvent& step);
  void AddPlacement(const v1::PlacementEvent& placement);
  void DropFrom(int64_t iteration);

  int64_t cursor_ = 0;
  Series<StepStats> steps_;
  Series<RankTokens> rank_tokens_;
  Series<Statistic> validation_loss_;
  Series<Statistic> test_loss_;
  Series<Migrations> migrations_;
  std::optional<v1::StepEvent> last_step_;
  std::optional<v1::SummaryEvent> summary_;
};

}  // namespace ballast::server::page
