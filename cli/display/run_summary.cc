#include "cli/display/run_summary.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/display/output.h"
#include "common/text.h"

namespace ballast::cli {
namespace {

double ImbalanceDrop(const v1::PlacementEvent& migration) {
  return migration.imbalance_before() - migration.imbalance_after();
}

}  // namespace

void RunSummary::Add(const v1::Event& event) {
  if (event.state().state() == v1::JOB_STATE_RUNNING) totals_ = {};
  if (event.has_step()) {
    const v1::StepEvent& step = event.step();
    ++totals_.steps;
    totals_.tokens += step.tokens();
    totals_.seconds += step.seconds();
    totals_.tflop_per_rank += step.tflops_per_rank() * step.seconds();
    if (step.skipped()) {
      ++totals_.skipped;
      return;
    }
    totals_.first_loss = totals_.first_loss.value_or(step.lm_loss());
    totals_.last_step = step;
  }
  if (event.eval().split() == "validation") totals_.validation_loss = event.eval().lm_loss();
  totals_.experts_moved += event.placement().experts_moved();
  if (ImbalanceDrop(event.placement()) > ImbalanceDrop(totals_.best_migration)) {
    totals_.best_migration = event.placement();
  }
  if (event.has_checkpoint()) totals_.checkpoint = event.checkpoint().path();
  if (event.has_summary()) totals_.summary = event.summary();
}

void RunSummary::Print() const {
  std::vector<std::vector<std::string>> rows;
  rows.push_back({"Parameters", FormatCount(totals_.summary.parameters())});
  if (plan_.adapter_parameters() > 0)
    rows.push_back({"Adapters' parameters", FormatCount(plan_.adapter_parameters())});
  if (totals_.first_loss) {
    rows.push_back(
        {"Loss", absl::StrFormat("%.3f -> %.3f in %s", *totals_.first_loss,
                                 totals_.last_step.lm_loss(), Plural(totals_.steps, "step"))});
  }
  if (plan_.args().stage() == "dpo" && totals_.first_loss) {
    rows.push_back(
        {"Last step's pairs", absl::StrFormat("%.0f%% preferred rightly, by a margin of %.3f",
                                              100 * totals_.last_step.reward_accuracy(),
                                              totals_.last_step.reward_margin())});
  }
  if (totals_.validation_loss) {
    rows.push_back({"Validation loss", absl::StrFormat("%.3f", *totals_.validation_loss)});
  }
  if (totals_.skipped > 0) rows.push_back({"Skipped steps", FormatCount(totals_.skipped)});
  if (totals_.steps > 0) {
    const double rate = static_cast<double>(totals_.tokens) / totals_.seconds;
    rows.push_back({"Speed", absl::StrFormat("%s tokens/s, %.3g TFLOP/s per rank",
                                             FormatCount(std::llround(rate)),
                                             totals_.tflop_per_rank / totals_.seconds)});
  }

  if (!totals_.summary.ranks().empty()) {
    const v1::RankMemory& fullest =
        *std::ranges::max_element(totals_.summary.ranks(), {}, &v1::RankMemory::peak_rss_bytes);
    rows.push_back(
        {"Memory per rank", absl::StrFormat("%s of state, %s of activations, %s resident at most",
                                            FormatBytes(fullest.state_bytes()),
                                            FormatBytes(fullest.activation_bytes()),
                                            FormatBytes(fullest.peak_rss_bytes()))});
    const int64_t on_gpu =
        std::ranges::max_element(totals_.summary.ranks(), {}, &v1::RankMemory::peak_gpu_bytes)
            ->peak_gpu_bytes();
    if (on_gpu > 0) rows.push_back({"GPU memory per rank", FormatBytes(on_gpu) + " at most"});
  }
  for (const v1::Saving& saving : plan_.memory().savings()) {
    rows.push_back(
        {"Saved per rank", absl::StrFormat("%s bytes (%s) by %s", FormatCount(saving.bytes()),
                                           FormatBytes(saving.bytes()), saving.feature())});
  }
  if (totals_.experts_moved > 0) {
    const v1::PlacementEvent& best = totals_.best_migration;
    rows.push_back({"Experts moved", FormatCount(totals_.experts_moved)});
    rows.push_back(
        {"Imbalance",
         absl::StrFormat("%.3f before and %.3f after the migration at step %d",
                         best.imbalance_before(), best.imbalance_after(), best.iteration())});
  }
  if (!totals_.checkpoint.empty()) rows.push_back({"Checkpoint", totals_.checkpoint});
  rows.push_back({"Weights digest", totals_.summary.weights_digest()});
  if (totals_.summary.has_ema_digest())
    rows.push_back({"EMA digest", totals_.summary.ema_digest()});
  PrintTable(rows);
}

}  // namespace ballast::cli
