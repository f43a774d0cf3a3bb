#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// A line at the bottom of the terminal that standard error is, with other lines printed above it.
// If standard error is no terminal, only those other lines are printed.
class ProgressBar {
 public:
  ProgressBar(int64_t steps, bool has_experts);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Finish(); }

  bool visible() const { return terminal_; }

  void Update(const v1::StepEvent& step);
  void PrintAbove(std::string_view line);
  // Takes the bar off the screen until the next update.
  void Hide();
  // Leaves the bar on a line of its own.
  void Finish();

 private:
  void Draw();
  std::string Text(size_t columns) const;

  const int64_t steps_;
  const bool has_experts_;
  int64_t steps_seen_ = 0;
  const bool terminal_;
  v1::StepEvent last_;
  double step_seconds_ = 0;  // A moving average.
  absl::Time drawn_at_ = absl::InfinitePast();
  bool on_screen_ = false;
};

}  // namespace ballast::cli
