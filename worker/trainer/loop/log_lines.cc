#include "worker/trainer/loop/log_lines.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "placement/placement.h"

namespace ballast::trainer {

void IntervalLog::Add(const v1::StepEvent& step, std::span<const StepMetric> losses) {
  last_ = step;
  ++totals_.steps;
  totals_.seconds += step.seconds();
  totals_.tflop_per_rank += step.tflops_per_rank() * step.seconds();
  if (step.skipped()) {
    ++totals_.skipped;
    return;
  }
  if (totals_.losses.empty()) {
    totals_.losses.assign(losses.begin(), losses.end());
    return;
  }
  for (size_t term = 0; term < losses.size(); ++term) {
    totals_.losses[term].value += losses[term].value;
  }
}

std::string IntervalLog::TakeLine(absl::Time now, int64_t consumed_samples) {
  const Totals totals = std::exchange(totals_, {});
  std::string line = absl::StrFormat(
      " [%s] iteration %8d/%8d | consumed samples: %12d | elapsed time per iteration (ms): %.1f |",
      absl::FormatTime("%Y-%m-%d %H:%M:%S", now, absl::LocalTimeZone()), last_.iteration(),
      train_iters_, consumed_samples, 1000 * totals.seconds / totals.steps);
  if (with_throughput_)
    absl::StrAppendFormat(&line, " throughput per GPU (TFLOP/s/GPU): %.1f |",
                          totals.tflop_per_rank / totals.seconds);
  absl::StrAppendFormat(&line, " learning rate: %.6E | global batch size: %5d |",
                        last_.next_learning_rate(), last_.global_batch_size());
  for (const StepMetric& loss : totals.losses) {
    absl::StrAppendFormat(&line, " %s: %.6E |", loss.label,
                          loss.value / (totals.steps - totals.skipped));
  }
  absl::StrAppendFormat(&line,
                        " loss scale: 1.0 | grad norm: %.3f | number of skipped iterations: %3d |"
                        " number of nan iterations: %3d |",
                        last_.grad_norm(), totals.skipped, totals.skipped);
  return line;
}

double Perplexity(double loss) { return std::exp(std::min(loss, 20.0)); }

std::string EvaluationLine(const v1::EvalEvent& evaluation) {
  if (evaluation.has_reward_margin()) {
    return absl::StrFormat(" %s loss at iteration %d | lm loss value: %.6E | %s: %.6E | %s: %.6E |",
                           evaluation.split(), evaluation.iteration(), evaluation.lm_loss(),
                           kRewardMargin.label, evaluation.reward_margin(), kRewardAccuracy.label,
                           evaluation.reward_accuracy());
  }
  return absl::StrFormat(" %s loss at iteration %d | lm loss value: %.6E | lm loss PPL: %.6E |",
                         evaluation.split(), evaluation.iteration(), evaluation.lm_loss(),
                         Perplexity(evaluation.lm_loss()));
}

// Rank 0 prints for the whole job, in the name of each stage's first rank.
std::string ExpertLoadLine(std::string_view when, int64_t iteration, const LayerPlace& place,
                           std::span<const double> rank_loads) {
  const auto whole = [](std::string* out, double load) {
    absl::StrAppend(out, static_cast<int64_t>(load));
  };
  return absl::StrFormat(
      "[expert load statistics]%s%s | iteration: %d | rank: %d | dp: 0 | pp: %d | vpp: %d | tp: 0 |"
      " ep: 0 | chunk: %d | layer: %d | min: %.2f | max: %.2f | std: %.2f | load: [%s]",
      when.empty() ? "" : " ", when, iteration, place.rank, place.stage, place.chunk, place.chunk,
      place.layer, std::ranges::min(rank_loads), std::ranges::max(rank_loads),
      placement::SampleDeviation(rank_loads), absl::StrJoin(rank_loads, ", ", whole));
}

}  // namespace ballast::trainer
