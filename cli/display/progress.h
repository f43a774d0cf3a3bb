#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// A job's progress bar on standard error, which stays below the log lines that are printed. If
// standard error is not a terminal, only the log lines are printed.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t steps);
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
  std::string Figures() const;

  const int64_t steps_;
  int64_t steps_seen_ = 0;
  const bool terminal_;
  v1::StepEvent last_;
  double step_seconds_ = 0;  // An exponential moving average of the step time.
  absl::Time drawn_at_ = absl::InfinitePast();
  bool on_screen_ = false;
};

// The progress bar of `ballast preprocess`, if standard error is a terminal. Its destructor erases
// it.
class PreprocessBar {
 public:
  // `total_bytes` is 0 if the input's size is unknown, as a pipe's is.
  explicit PreprocessBar(int64_t total_bytes) : total_bytes_(total_bytes) {}
  ~PreprocessBar();

  // Takes the bytes read and the tokens written so far.
  void Update(int64_t bytes, int64_t tokens);

 private:
  const int64_t total_bytes_;
  const absl::Time start_ = absl::Now();
  absl::Time drawn_at_ = absl::InfinitePast();
};

}  // namespace ballast::cli
