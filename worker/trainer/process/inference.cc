#include "worker/trainer/process/inference.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include "layout/scratch.h"
#include "plan/read.h"
#include "worker/trainer/checkpoint/restore.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/loop/throw_if_error.h"

namespace ballast::trainer {
namespace {

// A whole model on this rank, with no optimizer.
class Predictor {
 public:
  explicit Predictor(const JobConfig& job)
      : store_(job.engine.model, {}, {}), gpt_(store_, job.engine.model, alone_) {
    const absl::StatusOr<checkpoint::Source> source = checkpoint::Source::Open(job.load.folder);
    ThrowIfError(source.status());
    ThrowIfError(checkpoint::RestoreWeights(*source, store_.base() ? *store_.base() : store_));
    if (store_.base() == nullptr) return;
    const auto adapters =
        checkpoint::Source::OpenAdapters(job.load.adapter, job.engine.model.shape);
    ThrowIfError(adapters.status());
    ThrowIfError(checkpoint::RestoreWeights(*adapters, store_));
  }

  // With a cache, the tokens follow those that it holds.
  at::Tensor Hidden(std::span<const int64_t> tokens, model::KvCache* cache = nullptr) const {
    model::ForwardContext context{.samples = 1, .sequence = std::ssize(tokens), .kv_cache = cache};
    if (cache != nullptr && cache->length > 0)
      context.positions = at::tensor({cache->length}, at::kLong);
    return gpt_.Forward(
        store_.layout().chunks.front(),
        at::tensor(at::IntArrayRef(tokens.data(), tokens.size()), at::kLong).unsqueeze(0), context);
  }

  at::Tensor Logits(const at::Tensor& hidden) const { return gpt_.head().Logits(hidden); }

 private:
  distributed::ProcessGroup alone_;
  params::ParameterStore store_;
  model::Gpt gpt_;
};

void Score(const Predictor& model, const JobConfig& job, const std::vector<int64_t>& tokens,
           const v1::Query& query, ReportSink& sink) {
  const at::Tensor hidden = model.Hidden(tokens);
  const int64_t step = layout::LossChunkRows(job.engine.model.shape.vocabulary);
  for (int64_t first = 0; first < std::ssize(tokens); first += step) {
    const at::Tensor logits = model.Logits(hidden.slice(0, first, first + step));
    const at::Tensor logprobs = logits.log_softmax(1);
    for (int64_t row = 0; row < logits.size(0); ++row) {
      v1::TrainerReport report;
      v1::Scores& scores = *report.mutable_scores();
      if (const size_t next = first + row + 1; next < tokens.size()) {
        scores.add_logprobs(logprobs[row][tokens[next]].item<float>());
      }
      if (query.with_logits()) {
        const std::span values(logits[row].const_data_ptr<float>(), logits.size(1));
        scores.add_logits()->mutable_values()->Assign(values.begin(), values.end());
      }
      sink.Send(report);
    }
  }
}

// `logits` is [1, vocabulary]. A temperature of 0 is greedy decoding.
int64_t SampleToken(const at::Tensor& logits, const v1::Query& query, layout::RandomKey key) {
  if (query.temperature() == 0) return logits.argmax().item<int64_t>();
  const int64_t count =
      query.top_k() > 0 ? std::min<int64_t>(query.top_k(), logits.numel()) : logits.numel();
  const auto [best, ids] = logits[0].topk(count);
  const at::Tensor below = (best.to(at::kDouble) / query.temperature()).softmax(0).cumsum(0);
  const double uniform = static_cast<double>(key.value >> 11) * 0x1p-53;
  return ids[std::min((below <= uniform).sum().item<int64_t>(), count - 1)].item<int64_t>();
}

// Past the model's longest sequence the window slides, and each token runs all of it again.
void Generate(const Predictor& model, const JobConfig& job, std::vector<int64_t> tokens,
              const v1::Query& query, ReportSink& sink) {
  const layout::RandomKey key =
      layout::RandomKey{static_cast<uint64_t>(query.seed())}.With("draws");
  model::KvCache cache{.capacity = job.engine.model.seq_length};
  for (int drawn = 0; drawn < query.new_tokens(); ++drawn) {
    if (cache.length == cache.capacity) cache.length = 0;
    const std::span window =
        std::span(tokens).last(cache.length > 0 ? 1 : std::min(std::ssize(tokens), cache.capacity));
    // Ballast's matmul packs the weights, which one row does not repay.
    std::optional<kernels::ScopedReferenceBackend> for_one_row;
    if (window.size() == 1) for_one_row.emplace();
    // The vocabulary's padding must never be sampled.
    const at::Tensor logits =
        model.Logits(model.Hidden(window, &cache).slice(0, -1)).slice(1, 0, job.vocab_size);
    cache.length += std::ssize(window);
    tokens.push_back(SampleToken(logits, query, key.With(drawn)));
    if (std::ranges::count(query.stop_tokens(), tokens.back()) > 0) return;
    v1::TrainerReport report;
    report.mutable_drawn()->add_ids(static_cast<int32_t>(tokens.back()));
    sink.Send(report);
  }
}

}  // namespace

void RunInference(const v1::Query& query, ReportSink& sink) {
  const c10::NoGradGuard no_graph;
  const std::vector<int64_t> tokens(query.tokens().begin(), query.tokens().end());
  JobConfig job = plan::JobConfigOf(query.plan());
  ModelConfig& config = job.engine.model;
  config.seq_length = std::min(config.seq_length, std::ssize(tokens) + query.new_tokens());
  config.inference_only = true;
  config.draws_weights = false;
  const Predictor model(job);
  if (query.new_tokens() > 0) {
    Generate(model, job, tokens, query, sink);
  } else {
    Score(model, job, tokens, query, sink);
  }
}

}  // namespace ballast::trainer
