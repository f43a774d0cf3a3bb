#pragma once

#include <cstdint>
#include <optional>

#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// What a finished job's events add up to, for a person.
class RunSummary {
 public:
  explicit RunSummary(const v1::Plan& plan) : plan_(plan) {}

  // A new attempt starts the sums again.
  void Add(const v1::Event& event);
  void Print() const;

 private:
  struct Totals {
    std::optional<double> first_loss;
    double last_loss = 0;
    std::optional<double> validation_loss;
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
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
