#include "features/layouts/step_time.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "features/layouts/job_config.h"
#include "features/layouts/links.h"
#include "layout/context_split.h"
#include "layout/flops.h"

namespace ballast::features::layouts {

namespace {

// A layer's norms, residual additions and matmuls read or write its hidden states this often in the
// forward pass.
constexpr double kHiddenPasses = 12;
// Permuting a routed row and adding its result each read and write it.
constexpr double kRoutedPasses = 4;
// The cross-entropy's fp32 logits are written, read, overwritten by their gradient, and read twice.
constexpr double kLogitBytes = 5 * 4;
// AdamW reads a gradient, reads and writes a master weight and two moments, and writes a weight.
constexpr double kUpdateBytes = 28;

// The busiest rank's tokens over the mean. A rank's load is the sum of its experts', and the
// largest of n normal values lies about sqrt(2 ln n) deviations above their mean.
double ExpertImbalance(double experts, double ranks, double spread) {
  if (ranks == 1) return 1;
  const double deviation = spread * std::sqrt((ranks - 1) / experts);
  return std::min(ranks, 1 + deviation * std::sqrt(2 * std::log(ranks)));
}

// One rank's times for the parts of a step.
class RankTimes {
 public:
  RankTimes(const JobConfig& job, const ModelWeights& weights, const v1::Facts& facts,
            const v1::RateSettings& rates, bool on_gpu)
      : job_(job),
        model_(job.engine.model),
        shape_(model_.shape),
        grid_(job.grid),
        weights_(weights),
        rates_(rates),
        on_gpu_(on_gpu),
        tensor_links_(rates, grid_.tensor_parallel, 1),
        expert_links_(rates, grid_.expert_parallel, 1),
        stage_links_(rates, grid_.stages, grid_.stage_ranks()),
        element_(model_.bf16 ? 2 : 4),
        gradient_(model_.bf16_gradients ? 2 : 4),
        row_(static_cast<double>(shape_.hidden) * element_) {
    // Conversations count as if each were the longest, as they do in the memory estimate.
    const int sequences = model_.dpo ? 2 : 1;
    sequence_ = model_.conversations && facts.longest_row() > 0
                    ? static_cast<double>(facts.longest_row()) / sequences
                    : static_cast<double>(model_.seq_length);
    tokens_ =
        static_cast<double>(job.micro_batch_size) * sequence_ * sequences / grid_.context_parallel;
    own_tokens_ = model_.sequence_parallel ? tokens_ / grid_.tensor_parallel : tokens_;
    routed_ = own_tokens_ * shape_.top_k *
              ExpertImbalance(shape_.experts, grid_.expert_parallel, rates.expert_load_spread());
    all_gather_ = tensor_links_.AllGather(tokens_ * row_);
    dispatch_and_combine_ = DispatchAndCombine();
    if (grid_.context_parallel > 1) TimeExchanges();
  }

  // One micro-batch's forward and backward pass through a stage.
  StepTime MicroBatch(std::span<const layout::ModelChunk> chunks, const Weights& held) const {
    StepTime time;
    double layers = 0;  // The embedding and the output layer count as one each.
    for (const layout::ModelChunk& chunk : chunks) {
      layers += static_cast<double>(chunk.layers.size() + chunk.is_first + chunk.is_last);
      if (chunk.is_first) time.tensor_parallel += 2 * all_gather_;
      for (int64_t layer = chunk.layers.begin; layer < chunk.layers.end; ++layer)
        AddLayer(static_cast<int>(layer), time);
      for (int loss = 0; chunk.is_last && loss <= shape_.prediction_layers; ++loss) AddOutput(time);
      time.pipeline_parallel += (1 + forward_passes()) * stage_links_.Send(own_tokens_ * row_);
    }
    const Sharding sharding = ShardingOf(job_);
    if (sharding < Sharding::kGradients) return time;
    double traffic = AmongReplicas(held.trained, gradient_, layers);
    if (sharding == Sharding::kWeights)
      traffic += (1 + forward_passes()) * AmongReplicas(held.elements, element_, layers);
    time.data_parallel = Exposed(traffic, time.compute + time.recompute);
    return time;
  }

  // What a stage does once a step. `compute` is a micro-batch's, of which a third is forward.
  StepTime Update(const Weights& held, double compute) const {
    const Sharding sharding = ShardingOf(job_);
    const bool sharded = sharding >= Sharding::kOptimizer;
    // An all-reduce is a reduce-scatter and an all-gather.
    const double reduce = sharding >= Sharding::kGradients
                              ? 0
                              : AmongReplicas(held.trained, gradient_) * (sharded ? 1 : 2);
    const double gather =
        sharded && sharding != Sharding::kWeights ? AmongReplicas(held.trained, element_) : 0;
    StepTime time;
    time.data_parallel = Exposed(reduce, job_.engine.overlap_reduce ? compute * 2 / 3 : 0) +
                         Exposed(gather, job_.engine.gather.overlap ? compute / 3 : 0);
    const double owned = sharded ? ShardOf(held.trained, grid_) : held.trained.sum();
    time.optimizer = Memory(owned * kUpdateBytes + held.trained.sum() * gradient_);
    if (const auto& muon = job_.engine.optimizer.muon) {
      time.optimizer += Flops(muon->iterations * (sharded ? ShardOf(held.newton_schulz, grid_)
                                                          : held.newton_schulz.sum()));
    }
    const double offloaded = on_gpu_ ? job_.engine.layout.offloaded_fraction * owned : 0;
    if (offloaded > 0) {
      time.optimizer +=
          2 * offloaded * OptimizerBytesPerElement(job_) / (rates_.host_bandwidth() * 1e9);
    }
    return time;
  }

 private:
  double Flops(double operations) const { return operations / (rates_.tflops() * 1e12); }
  double Memory(double bytes) const { return bytes / (rates_.memory_bandwidth() * 1e9); }
  // DPO's reference model runs forward too.
  double forward_passes() const { return model_.dpo ? 2 : 1; }

  // What is left of `traffic` if it runs beside `compute`.
  double Exposed(double traffic, double compute) const {
    return traffic - rates_.comm_overlap() * std::min(traffic, compute);
  }

  // All-gathers or reduce-scatters each kind of matrix in `parts`, over the ranks that hold it.
  double AmongReplicas(const ByKind& elements, double element_bytes, double parts = 1) const {
    const auto among = [&](double count, int stride) {
      if (count == 0) return 0.0;
      const Links links(rates_, grid_.stage_ranks() / stride, stride);
      return parts * links.AllGather(count * element_bytes / parts);
    };
    const double experts = among(elements.expert, grid_.expert_parallel);
    if (grid_.tensor_parallel == 1) return among(elements.split + elements.replicated, 1) + experts;
    return among(elements.split, grid_.tensor_parallel) + among(elements.replicated, 1) + experts;
  }

  // A token crosses to a rank once, however many of its experts are there. On the CPU each
  // expert's output returns by itself.
  double DispatchAndCombine() const {
    const double ranks = grid_.expert_parallel;
    if (ranks == 1) return 0;
    const double sent = own_tokens_ * (1 - std::pow(1 - 1 / ranks, shape_.top_k));
    const double returned = on_gpu_ ? sent : own_tokens_ * shape_.top_k / ranks;
    return expert_links_.AllToAll(sent * row_) + expert_links_.AllToAll(returned * row_);
  }

  // Attention's all-to-alls: of the queries, keys, values and output in each pass, and in the
  // backward pass of any repeated keys and values again.
  void TimeExchanges() {
    const int64_t heads = shape_.heads / grid_.tensor_parallel;
    const layout::ContextSplit split(grid_.context_parallel, heads,
                                     shape_.key_value_heads / grid_.tensor_parallel);
    const Links links(rates_, grid_.context_parallel, grid_.tensor_parallel);
    const auto both = [&](double heads_to_each_peer) {
      const double bytes = tokens_ * heads_to_each_peer * element_;
      return links.AllToAll(bytes * static_cast<double>(shape_.head_dim)) +
             links.AllToAll(bytes * static_cast<double>(shape_.value_head_dim()));
    };
    const double keys = both(static_cast<double>(split.KeyHeads(0).size()) * split.KeysPerToken());
    exchange_ = both(static_cast<double>(heads) / grid_.context_parallel) + keys;
    repeated_exchange_ = split.repeats_keys() ? keys : 0;
  }

  // A forward pass through these matrices. Each is read once, however few its rows.
  double Matmuls(const ByKind& whole) const {
    const ByKind local = whole.OnRank(grid_, shape_.experts);
    return Flops(2 * (local.split * tokens_ + local.replicated * own_tokens_ +
                      whole.expert * routed_)) +
           Memory(local.sum() * element_);
  }

  // The backward pass takes the inputs' gradients from every matrix, and adds to the gradient of
  // each that trains.
  double AllMatmuls(const Weights& weights) const {
    const double passes = forward_passes() + 1;
    const double trained = weights.trained.OnRank(grid_, shape_.experts).sum();
    return passes * Matmuls(weights.elements) +
           (shape_.lora ? passes + 1 : 1) * Matmuls(weights.trained) +
           Memory(trained * (2 * gradient_ - element_));
  }

  // The MLP's activation function reads its inputs and writes its output.
  double ActivationFunction(int layer) const {
    const bool routes = shape_.IsMoeLayer(layer);
    const double dense = static_cast<double>(routes ? shape_.shared_ffn : shape_.ffn) * tokens_;
    const double outputs = dense / grid_.tensor_parallel +
                           (routes ? static_cast<double>(shape_.expert_ffn) * routed_ : 0);
    return Memory(outputs * (layout::InputsPerOutput(shape_.activation) + 1) * element_);
  }

  void AddLayer(int layer, StepTime& time) const {
    const Weights& weights = weights_.layers[layer];
    const bool routes = shape_.IsMoeLayer(layer);
    const double activation = ActivationFunction(layer);
    // All of the forward pass but its weights' matmuls. Its backward pass takes twice as long.
    const double rest =
        Flops(layout::AttentionFlops(shape_, layer, sequence_) * tokens_ / grid_.tensor_parallel) +
        Memory((kHiddenPasses * own_tokens_ + (routes ? kRoutedPasses * routed_ : 0)) * row_) +
        activation + rates_.layer_overhead() * 1e-6;
    // Attention and a dense or shared MLP each end in an all-reduce.
    const double blocks = routes && shape_.shared_ffn == 0 ? 1 : 2;
    const double tensor = blocks * 2 * all_gather_;
    const double expert = routes ? dispatch_and_combine_ : 0;

    time.compute += AllMatmuls(weights) + (forward_passes() + 2) * rest;
    time.tensor_parallel += (forward_passes() + 1) * tensor;
    if (model_.sequence_parallel) time.tensor_parallel += blocks * all_gather_;
    time.context_parallel += (forward_passes() + 1) * exchange_ + repeated_exchange_;
    time.expert_parallel += (forward_passes() + 1) * expert;
    const auto has_layer = [layer](layout::Range group) { return group.Contains(layer); };
    if (std::ranges::any_of(model_.recomputed_groups, has_layer)) {
      time.recompute += Matmuls(weights.elements) + rest + tensor + exchange_ + expert;
    } else if (model_.layers_recomputing_activation.contains(layer)) {
      time.recompute += activation;
    }
  }

  void AddOutput(StepTime& time) const {
    const double logits = tokens_ * static_cast<double>(shape_.vocabulary) / grid_.tensor_parallel;
    time.compute += AllMatmuls(weights_.output) + Memory(logits * kLogitBytes);
    time.tensor_parallel += 2 * all_gather_;
  }

  const JobConfig& job_;
  const ModelConfig& model_;
  const layout::ModelShape& shape_;
  const layout::RankGrid& grid_;
  const ModelWeights& weights_;
  const v1::RateSettings& rates_;
  bool on_gpu_;
  Links tensor_links_, expert_links_, stage_links_;
  double element_, gradient_, row_;  // The bytes of a weight, a gradient and a hidden state.
  double sequence_ = 0;
  double tokens_ = 0;      // Those of one context-parallel rank.
  double own_tokens_ = 0;  // Those that the rank holds outside attention and the MLP.
  double routed_ = 0;      // The rows that the busiest rank's experts take in a layer.
  double all_gather_ = 0;  // Of a micro-batch's hidden states, over the tensor-parallel ranks.
  double dispatch_and_combine_ = 0;
  double exchange_ = 0;
  double repeated_exchange_ = 0;
};

}  // namespace

double StepTime::total() const {
  return compute + recompute + tensor_parallel + context_parallel + expert_parallel +
         pipeline_parallel + data_parallel + bubble + optimizer;
}

void StepTime::Add(const StepTime& other, double times) {
  for (const auto part :
       {&StepTime::compute, &StepTime::recompute, &StepTime::tensor_parallel,
        &StepTime::context_parallel, &StepTime::expert_parallel, &StepTime::pipeline_parallel,
        &StepTime::data_parallel, &StepTime::bubble, &StepTime::optimizer}) {
    this->*part += other.*part * times;
  }
}

v1::StepParts StepTime::ToProto() const {
  v1::StepParts parts;
  parts.set_compute(compute);
  parts.set_recompute(recompute);
  parts.set_tensor_parallel(tensor_parallel);
  parts.set_context_parallel(context_parallel);
  parts.set_expert_parallel(expert_parallel);
  parts.set_pipeline_parallel(pipeline_parallel);
  parts.set_data_parallel(data_parallel);
  parts.set_bubble(bubble);
  parts.set_optimizer(optimizer);
  return parts;
}

StepTime EstimateStepTime(const JobConfig& job, const ModelWeights& weights, const v1::Facts& facts,
                          const v1::RateSettings& rates, bool on_gpu) {
  const layout::RankGrid& grid = job.grid;
  const RankTimes rank(job, weights, facts, rates, on_gpu);
  StepTime slowest_pass;
  StepTime slowest_update;
  double all_stages = 0;
  double chunks_per_stage = 1;
  for (int stage = 0; stage < grid.stages; ++stage) {
    const std::vector<layout::ModelChunk> chunks = layout::ChunksOfStage(
        job.engine.model.shape.layers, job.engine.layout.chunk_layers, grid.stages, stage);
    const Weights held = weights.OnRank(grid, chunks);
    const StepTime pass = rank.MicroBatch(chunks, held);
    const StepTime update = rank.Update(held, pass.compute);
    if (pass.total() > slowest_pass.total()) slowest_pass = pass;
    if (update.total() > slowest_update.total()) slowest_update = update;
    all_stages += pass.total();
    chunks_per_stage = static_cast<double>(chunks.size());
  }
  const int64_t micro_batches = job.global_batch_size / job.micro_batch_size / grid.data_parallel();
  StepTime step = slowest_update;
  step.Add(slowest_pass, static_cast<double>(micro_batches));
  // The slowest stage idles while one chunk of each other stage fills and drains the pipeline.
  step.bubble = (all_stages - slowest_pass.total()) / chunks_per_stage;
  return step;
}

}  // namespace ballast::features::layouts
