#include "worker/trainer/process/query.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "layout/scratch.h"
#include "worker/trainer/checkpoint/restore.h"
#include "worker/trainer/from_plan.h"

namespace ballast::trainer {
namespace {

// A whole model on this rank, with no optimizer.
class Predictor {
 public:
  Predictor(const v1::Plan& plan, const ModelConfig& config)
      : store_(config, {}, {}), gpt_(store_, config, alone_) {
    store_.set_hooks({[](int) {}, [](int) {}});
    const absl::StatusOr<checkpoint::Source> source = checkpoint::Source::Open(plan.args().load());
    const absl::Status status =
        source.ok() ? checkpoint::RestoreWeights(*source, store_) : source.status();
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  }

  at::Tensor Hidden(std::span<const int64_t> tokens) const {
    return gpt_.Forward(
        store_.layout().chunks.front(),
        at::tensor(at::IntArrayRef(tokens.data(), tokens.size()), at::kLong).unsqueeze(0),
        {.samples = 1, .sequence = std::ssize(tokens)});
  }

  at::Tensor Logits(const at::Tensor& hidden) const { return gpt_.head().Logits(hidden); }

 private:
  distributed::ProcessGroup alone_;
  params::ParameterStore store_;
  model::Gpt gpt_;
};

void Score(const Predictor& model, const std::vector<int64_t>& tokens, const v1::Query& query,
           WorkerLink& link) {
  const at::Tensor hidden = model.Hidden(tokens);
  const int64_t step = layout::LossChunkRows(query.plan().args().padded_vocab_size());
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
      link.Send(report);
    }
  }
}

// `logits` is [1, ids].
int64_t Draw(const at::Tensor& logits, const v1::Query& query, layout::RandomKey key) {
  if (query.temperature() == 0) return logits.argmax().item<int64_t>();
  const int64_t count =
      query.top_k() > 0 ? std::min<int64_t>(query.top_k(), logits.numel()) : logits.numel();
  const auto [best, ids] = logits[0].topk(count);
  const at::Tensor below = (best.to(at::kDouble) / query.temperature()).softmax(0).cumsum(0);
  const double uniform = static_cast<double>(key.value >> 11) * 0x1p-53;
  return ids[std::min((below <= uniform).sum().item<int64_t>(), count - 1)].item<int64_t>();
}

// There is no cache of keys and values: each token runs all before it again, as far as they fit.
void Generate(const Predictor& model, std::vector<int64_t> tokens, const v1::Query& query,
              WorkerLink& link) {
  const v1::Args& args = query.plan().args();
  const layout::RandomKey key =
      layout::RandomKey{static_cast<uint64_t>(query.seed())}.With("draws");
  for (int drawn = 0; drawn < query.new_tokens(); ++drawn) {
    const std::span window =
        std::span(tokens).last(std::min<size_t>(tokens.size(), args.seq_length()));
    // Rows of padding are no tokens.
    const at::Tensor logits =
        model.Logits(model.Hidden(window).slice(0, -1)).slice(1, 0, args.vocab_size());
    tokens.push_back(Draw(logits, query, key.With(drawn)));
    if (args.has_eod_id() && tokens.back() == args.eod_id()) return;
    v1::TrainerReport report;
    report.mutable_drawn()->add_ids(static_cast<int32_t>(tokens.back()));
    link.Send(report);
  }
}

}  // namespace

void Answer(const v1::Query& query, WorkerLink& link) {
  const c10::NoGradGuard no_graph;
  const std::vector<int64_t> tokens(query.tokens().begin(), query.tokens().end());
  ModelConfig config = ModelConfigOf(query.plan());
  config.seq_length = std::min(config.seq_length, std::ssize(tokens) + query.new_tokens());
  config.inference_only = true;
  const Predictor model(query.plan(), config);
  query.new_tokens() > 0 ? Generate(model, tokens, query, link) : Score(model, tokens, query, link);
}

}  // namespace ballast::trainer
