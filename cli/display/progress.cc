#include "cli/display/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/display/output.h"
#include "common/text.h"

namespace ballast::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";
constexpr absl::Duration kRedrawInterval = absl::Milliseconds(100);
constexpr int64_t kMinBarCells = 5;
constexpr int64_t kMaxBarCells = 30;

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

int TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Replaces the terminal's last line with a bar and the figures. A `total` of 0 draws no bar.
void DrawBar(int64_t done, int64_t total, std::string_view figures) {
  const int columns = TerminalColumns() - 1;
  // A line that wraps could not be erased, so the bar shrinks to leave room for the figures.
  const int64_t cells = std::min<int64_t>(kMaxBarCells, columns - std::ssize(figures) - 1);
  std::string line = kClearLine;
  if (total > 0 && cells >= kMinBarCells) {
    for (int64_t cell = 0; cell < cells; ++cell) line += cell < cells * done / total ? "█" : "░";
    line += ' ';
  }
  line += figures.substr(0, columns);
  std::fputs(line.c_str(), stderr);
}

std::string ClockText(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? absl::StrFormat("%d:%02d", whole / 60, whole % 60)
                      : absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(int64_t steps) : steps_(steps), terminal_(IsTerminal()) {}

void ProgressBar::Update(const v1::StepEvent& step) {
  last_ = step;
  // The first step also warms up, so the average starts again with the second.
  step_seconds_ = ++steps_seen_ <= 2 ? step.seconds() : 0.9 * step_seconds_ + 0.1 * step.seconds();
  if (!on_screen_ || absl::Now() - drawn_at_ >= kRedrawInterval) Draw();
}

void ProgressBar::PrintAbove(std::string_view line) {
  const bool was_on_screen = on_screen_;
  Hide();
  PrintErrorLine(line);
  if (was_on_screen) Draw();
}

void ProgressBar::Hide() {
  if (std::exchange(on_screen_, false)) std::fputs(kClearLine, stderr);
}

void ProgressBar::Finish() {
  if (!on_screen_) return;
  Draw();
  PrintErrorLine("");
  on_screen_ = false;
}

void ProgressBar::Draw() {
  if (!terminal_) return;
  DrawBar(last_.iteration(), steps_, Figures());
  drawn_at_ = absl::Now();
  on_screen_ = true;
}

std::string ProgressBar::Figures() const {
  const double rate = static_cast<double>(last_.tokens()) / std::max(step_seconds_, 1e-9);
  const bool has_experts = !last_.rank_tokens().empty();
  return absl::StrFormat(
      "%d/%d  loss %.3f  %s tokens/s%s  %s left", last_.iteration(), steps_, last_.lm_loss(),
      FormatCount(std::llround(rate)),
      has_experts ? absl::StrFormat("  imbalance %.2f", last_.expert_imbalance()) : "",
      ClockText(static_cast<double>(steps_ - last_.iteration()) * step_seconds_));
}

PreprocessBar::~PreprocessBar() {
  if (drawn_at_ != absl::InfinitePast()) std::fputs(kClearLine, stderr);
}

void PreprocessBar::Update(int64_t bytes, int64_t tokens) {
  const absl::Time now = absl::Now();
  if (now - drawn_at_ < kRedrawInterval || !IsTerminal()) return;
  drawn_at_ = now;
  std::string figures = absl::StrCat(FormatCount(tokens), " tokens");
  bytes = std::min(bytes, total_bytes_);
  if (bytes > 0) {
    const absl::Duration left = (now - start_) / bytes * (total_bytes_ - bytes);
    figures = absl::StrFormat("%d%% of %s  %s  %s left", 100 * bytes / total_bytes_,
                              FormatBytes(total_bytes_), figures,
                              absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))));
  }
  DrawBar(bytes, total_bytes_, figures);
}

}  // namespace ballast::cli
