#include "worker/agent/metrics.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/metric_family.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"

namespace ballast::agent {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;

// Each job has a registry of its own, so that all its series go at once.
class WorkerMetrics::JobSeries {
 public:
  explicit JobSeries(std::string job_id) : job_id_(std::move(job_id)) {}

  void Observe(int rank, const v1::RankLoad& load) {
    const std::string rank_text = absl::StrCat(rank);
    Of(tokens_).Increment(static_cast<double>(load.tokens()));
    for (const v1::RankLoad::Layer& layer : load.layers()) {
      const std::string layer_text = absl::StrCat(layer.layer());
      double total = 0;
      for (int slot = 0; slot < std::min(layer.experts_size(), layer.tokens_size()); ++slot) {
        const auto tokens = static_cast<double>(layer.tokens(slot));
        Of(expert_tokens_, {{"layer", layer_text}, {"expert", absl::StrCat(layer.experts(slot))}})
            .Increment(tokens);
        total += tokens;
      }
      Of(rank_tokens_, {{"layer", layer_text}, {"rank", rank_text}}).Increment(total);
      if (layer.has_imbalance()) Of(imbalance_, {{"layer", layer_text}}).Set(layer.imbalance());
    }
    if (!load.layers().empty()) Of(migrations_);  // Shows 0 until an expert moves.
  }

  void Observe(const v1::Event& event) {
    if (event.has_placement()) Of(migrations_).Increment(event.placement().experts_moved());
    if (!event.has_step()) return;
    const v1::StepEvent& step = event.step();
    Of(iteration_).Set(static_cast<double>(step.iteration()));
    Of(skipped_).Increment(step.skipped() ? 1 : 0);
    if (step.skipped()) return;
    Of(loss_).Set(step.lm_loss());
    Of(gradient_norm_).Set(step.grad_norm());
  }

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

  void RankStarted() { ++running_ranks_; }
  void RankEnded() {
    --running_ranks_;
    last_exit_ = absl::Now();
  }
  int running_ranks() const { return running_ranks_; }
  bool IdleSince(absl::Time time) const { return running_ranks_ == 0 && last_exit_ <= time; }

 private:
  template <typename Metric>
  Metric& Of(Family<Metric>& family, prometheus::Labels labels = {}) {
    labels.emplace("job_id", job_id_);
    return family.Add(labels);
  }

  std::string job_id_;
  int running_ranks_ = 0;
  absl::Time last_exit_;
  prometheus::Registry registry_;
  Family<Counter>& expert_tokens_ = AddFamily<Counter>(
      registry_, "ballast_expert_tokens_total", "Training tokens that an expert processed here.");
  Family<Counter>& rank_tokens_ = AddFamily<Counter>(
      registry_, "ballast_rank_tokens_total", "Training tokens that a rank's experts processed.");
  Family<Gauge>& imbalance_ = AddFamily<Gauge>(
      registry_, "ballast_expert_imbalance_ratio",
      "The busiest expert-parallel rank's tokens over the mean, in the last step.");
  Family<Counter>& migrations_ = AddFamily<Counter>(registry_, "ballast_expert_migrations_total",
                                                    "Experts that moved to another rank.");
  Family<Counter>& tokens_ = AddFamily<Counter>(registry_, "ballast_train_tokens_total",
                                                "Training tokens that the ranks here read.");
  Family<Counter>& skipped_ = AddFamily<Counter>(
      registry_, "ballast_skipped_steps_total", "Steps skipped for a non-finite loss or gradient.");
  Family<Gauge>& iteration_ =
      AddFamily<Gauge>(registry_, "ballast_train_iteration", "The last step that was finished.");
  Family<Gauge>& loss_ =
      AddFamily<Gauge>(registry_, "ballast_train_loss", "The last step's language-model loss.");
  Family<Gauge>& gradient_norm_ = AddFamily<Gauge>(
      registry_, "ballast_gradient_norm", "The last step's gradient norm, before clipping.");
};

WorkerMetrics::WorkerMetrics(int slots, absl::Duration retention)
    : slots_(slots), retention_(retention) {}

WorkerMetrics::~WorkerMetrics() = default;

void WorkerMetrics::RankStarted(const v1::RankId& id) {
  const absl::MutexLock lock(mutex_);
  DropExpired();
  std::unique_ptr<JobSeries>& job = jobs_[id.job_id()];
  if (job == nullptr) job = std::make_unique<JobSeries>(id.job_id());
  job->RankStarted();
}

void WorkerMetrics::Observe(const v1::RankId& id, const v1::TrainerReport& report) {
  const absl::MutexLock lock(mutex_);
  JobSeries& job = *jobs_.at(id.job_id());
  if (report.has_load()) job.Observe(id.rank(), report.load());
  if (report.has_event()) job.Observe(report.event());
  if (report.has_exit()) job.RankEnded();
}

std::vector<prometheus::MetricFamily> WorkerMetrics::Collect() const {
  const absl::MutexLock lock(mutex_);
  DropExpired();
  // The text format allows each family once, so the jobs' are merged.
  std::map<std::string, prometheus::MetricFamily> by_name;
  int used = 0;
  for (const auto& [id, job] : jobs_) {
    used += job->running_ranks();
    for (prometheus::MetricFamily& family : job->Collect()) {
      std::vector<prometheus::ClientMetric> series = std::exchange(family.metric, {});
      auto& merged = by_name.try_emplace(family.name, family).first->second.metric;
      std::ranges::move(series, std::back_inserter(merged));
    }
  }
  prometheus::Registry own;
  auto& slots = AddFamily<Gauge>(own, "ballast_worker_slots", "This worker's slots.");
  slots.Add({{"state", "used"}}).Set(used);
  slots.Add({{"state", "free"}}).Set(std::max(0, slots_ - used));
  std::vector<prometheus::MetricFamily> families = own.Collect();
  for (auto& [name, family] : by_name) families.push_back(std::move(family));
  return families;
}

void WorkerMetrics::DropExpired() const {
  const absl::Time limit = absl::Now() - retention_;
  std::erase_if(jobs_, [limit](const auto& job) { return job.second->IdleSince(limit); });
}

}  // namespace ballast::agent
