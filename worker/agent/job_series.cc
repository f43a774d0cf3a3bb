#include "worker/agent/job_series.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/service/metric_family.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"

namespace ballast::agent {
namespace {

using prometheus::Counter;
using prometheus::Gauge;

// A registry whose series all carry one job's id.
template <typename Metric>
class JobRegistry {
 public:
  explicit JobRegistry(std::string job_id) : job_id_(std::move(job_id)) {}

  std::vector<prometheus::MetricFamily> Collect() const { return registry_.Collect(); }

 protected:
  // A metric family. Calling it with the labels other than job_id returns that series.
  struct Family {
    Metric& operator()(prometheus::Labels labels = {}) const {
      labels.emplace("job_id", job_id);
      return family.Add(labels);
    }
    prometheus::Family<Metric>& family;
    const std::string& job_id;
  };

  Family Add(const std::string& name, const std::string& help) {
    return {AddFamily<Metric>(registry_, name, help), job_id_};
  }

 private:
  std::string job_id_;
  prometheus::Registry registry_;
};

double AsDouble(int64_t count) { return static_cast<double>(count); }

}  // namespace

struct JobSeries::Counters : JobRegistry<Counter> {
  using JobRegistry::JobRegistry;
  Family expert_tokens =
      Add("ballast_expert_tokens_total", "Training tokens that were routed to an expert.");
  Family rank_tokens =
      Add("ballast_rank_tokens_total", "Training tokens that a rank's experts processed.");
  Family dropped_tokens = Add("ballast_expert_dropped_tokens_total",
                              "Routed tokens that were dropped because an expert was at capacity.");
  Family migrations = Add("ballast_expert_migrations_total", "Experts that moved to another rank.");
  Family migration_bytes = Add("ballast_expert_migration_bytes_total",
                               "Weights and optimizer state that moved with experts.");
  Family migration_seconds =
      Add("ballast_expert_migration_seconds_total", "Time spent planning and moving experts.");
  Family tokens = Add("ballast_train_tokens_total", "Training tokens that the ranks here read.");
  Family skipped =
      Add("ballast_skipped_steps_total", "Steps skipped for a non-finite loss or gradient.");
  Family checkpoints = Add("ballast_checkpoints_total", "Checkpoints that were published.");
  Family checkpoint_stall =
      Add("ballast_checkpoint_stall_seconds_total", "Time that training waited for checkpoints.");
  Family phase_seconds = Add("ballast_phase_seconds_total", "A rank's time in each phase.");
  Family expert_seconds = Add("ballast_expert_compute_seconds_total",
                              "The part of the forward and backward phases spent in experts.");
};

struct JobSeries::Gauges : JobRegistry<Gauge> {
  using JobRegistry::JobRegistry;
  Family expert_rank = Add("ballast_expert_rank", "The expert-parallel rank that holds an expert.");
  Family imbalance =
      Add("ballast_expert_imbalance_ratio",
          "The busiest expert-parallel rank's tokens over the mean, in the last step.");
  Family static_imbalance = Add("ballast_expert_static_imbalance_ratio",
                                "The last step's imbalance with experts in order and no replicas.");
  Family bound = Add("ballast_expert_imbalance_bound_ratio",
                     "The lowest imbalance that a placement without replicas could have had.");
  Family dead = Add("ballast_dead_experts", "Experts that have had no token for 10 steps.");
  Family replicas = Add("ballast_expert_replicas", "Expert replicas in the last step.");
  Family iteration = Add("ballast_train_iteration", "The last step that was finished.");
  Family loss = Add("ballast_train_loss", "The last step's language-model loss.");
  Family validation_loss = Add("ballast_validation_loss", "The last validation loss.");
  Family gradient_norm =
      Add("ballast_gradient_norm", "The last step's gradient norm, before clipping.");
  Family learning_rate = Add("ballast_learning_rate", "The last step's learning rate.");
  Family speed = Add("ballast_train_tokens_per_second", "The whole job's speed in the last step.");
  Family tflops =
      Add("ballast_train_tflops_per_rank", "The model's TFLOP/s in the last step, over the ranks.");
  Family bubble = Add("ballast_pipeline_bubble_ratio",
                      "The share of the last step's passes for which the mean rank was idle.");
  Family slowest = Add("ballast_slowest_rank", "The rank that computes longest in a step.");
  Family memory = Add("ballast_memory_bytes", "A rank's measured memory.");
};

JobSeries::JobSeries(std::string job_id)
    : job_id_(std::move(job_id)),
      counters_(std::make_unique<Counters>(job_id_)),
      gauges_(std::make_unique<Gauges>(job_id_)) {}

JobSeries::~JobSeries() = default;

void JobSeries::DropGauges() { gauges_ = std::make_unique<Gauges>(job_id_); }

void JobSeries::Observe(int rank, const v1::TrainerReport& report) {
  if (report.has_load()) ObserveLoad(absl::StrCat(rank), report.load());
  const v1::Event& event = report.event();
  if (event.has_step()) ObserveStep(event.step());
  if (event.has_placement()) ObservePlacement(event.placement());
  if (event.has_step() || event.has_checkpoint()) {
    counters_->checkpoints().Increment(event.has_checkpoint() ? 1 : 0);
    counters_->checkpoint_stall().Increment(event.checkpoint().stall_seconds());
  }
  if (event.eval().split() == "validation") gauges_->validation_loss().Set(event.eval().lm_loss());
}

void JobSeries::ObserveLoad(const std::string& rank, const v1::RankLoad& load) {
  counters_->tokens().Increment(AsDouble(load.tokens()));
  for (const auto& [phase, seconds] : load.phase_seconds()) {
    counters_->phase_seconds({{"rank", rank}, {"phase", phase}}).Increment(seconds);
  }
  for (const auto& [kind, bytes] : {std::pair{"state", load.memory().state_bytes()},
                                    {"activations", load.memory().activation_bytes()},
                                    {"peak_resident", load.memory().peak_rss_bytes()}}) {
    gauges_->memory({{"rank", rank}, {"kind", kind}}).Set(AsDouble(bytes));
  }
  if (const int64_t bytes = load.memory().peak_gpu_bytes(); bytes > 0) {
    gauges_->memory({{"rank", rank}, {"kind", "peak_gpu"}}).Set(AsDouble(bytes));
  }
  if (load.layers().empty()) return;
  counters_->expert_seconds({{"rank", rank}}).Increment(load.expert_seconds());
  for (const v1::RankLoad::Layer& layer : load.layers()) ObserveLayer(rank, layer);
  // This creates the migration counters at 0. Prometheus's rate() would miss the first increment of
  // a counter that only appeared with it.
  if (load.layers(0).has_balance()) ObservePlacement({});
}

void JobSeries::ObserveLayer(const std::string& rank, const v1::RankLoad::Layer& layer) {
  const std::string index = absl::StrCat(layer.layer());
  const int experts = std::min({layer.experts_size(), layer.tokens_size(), layer.ranks_size()});
  for (int i = 0; i < experts; ++i) {
    const prometheus::Labels labels = {{"layer", index},
                                       {"expert", absl::StrCat(layer.experts(i))}};
    counters_->expert_tokens(labels).Increment(AsDouble(layer.tokens(i)));
    gauges_->expert_rank(labels).Set(layer.ranks(i));
  }
  if (layer.has_rank_tokens()) {
    counters_->rank_tokens({{"layer", index}, {"rank", rank}})
        .Increment(AsDouble(layer.rank_tokens()));
  }
  if (!layer.has_balance()) return;
  const v1::LayerBalance& balance = layer.balance();
  const prometheus::Labels labels = {{"layer", index}};
  gauges_->imbalance(labels).Set(balance.imbalance());
  gauges_->static_imbalance(labels).Set(balance.static_imbalance());
  gauges_->bound(labels).Set(balance.lower_bound());
  gauges_->dead(labels).Set(balance.dead_experts());
  gauges_->replicas(labels).Set(balance.replicas());
  counters_->dropped_tokens(labels).Increment(AsDouble(balance.tokens_dropped()));
}

void JobSeries::ObserveStep(const v1::StepEvent& step) {
  gauges_->iteration().Set(AsDouble(step.iteration()));
  gauges_->learning_rate().Set(step.learning_rate());
  gauges_->speed().Set(AsDouble(step.tokens()) / step.seconds());
  gauges_->tflops().Set(step.tflops_per_rank());
  if (step.pipeline_bubble() > 0) gauges_->bubble().Set(step.pipeline_bubble());
  if (step.has_slowest_rank()) gauges_->slowest().Set(step.slowest_rank().rank());
  counters_->skipped().Increment(step.skipped() ? 1 : 0);
  if (step.skipped()) return;
  gauges_->loss().Set(step.lm_loss());
  gauges_->gradient_norm().Set(step.grad_norm());
}

void JobSeries::ObservePlacement(const v1::PlacementEvent& placement) {
  counters_->migrations().Increment(placement.experts_moved());
  counters_->migration_bytes().Increment(AsDouble(placement.bytes()));
  counters_->migration_seconds().Increment(placement.seconds());
}

std::vector<prometheus::MetricFamily> JobSeries::Collect() const {
  std::vector<prometheus::MetricFamily> families = counters_->Collect();
  std::ranges::move(gauges_->Collect(), std::back_inserter(families));
  return families;
}

}  // namespace ballast::agent
