#pragma once

#include <cstdint>
#include <optional>

#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// Accumulates a job's events into the table that `run` and `watch` print when it succeeds.
class RunSummary {
 public:
  explicit RunSummary(const v1::Plan& plan) : plan_(plan) {}

  // The start of a new attempt resets the totals.
  void Add(const v1::Event& event);
  void Print() const;

 private:
  struct Totals {
    std::optional<double> first_loss;
    v1::StepEvent last_step;  // The last that was not skipped.
    std::optional<double> validation_loss;
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
    double tflop_per_rank = 0;
    int64_t skipped = 0;
    int64_t experts_moved = 0;
    v1::PlacementEvent best_migration;
    std::string checkpoint;
    v1::SummaryEvent summary;
  };

  const v1::Plan& plan_;
  Totals totals_;
};

}  // namespace ballast::cli
