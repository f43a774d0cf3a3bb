#include "worker/trainer/loop/batch_source.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include "absl/status/status_macros.h"
#include "data/conversations/conversation_set.h"
#include "data/dataset.h"
#include "worker/trainer/loop/throw_if_error.h"

namespace ballast::trainer {

namespace {

// Which samples of the global batches are this rank's.
class RankShare {
 public:
  RankShare(const JobConfig& job, const layout::RankGrid& grid)
      : samples_(job.micro_batch_size), ranks_(grid.data_parallel()), rank_(grid.data_index()) {}

  int64_t MicroBatchesIn(int64_t samples) const { return samples / samples_ / ranks_; }
  // The place of this rank's micro-batch among all ranks'.
  int64_t GlobalIndex(int64_t index) const { return index * ranks_ + rank_; }
  layout::Range SamplesOf(int64_t first_sample, int64_t index) const {
    const int64_t first = first_sample + GlobalIndex(index) * samples_;
    return {first, first + samples_};
  }

 private:
  int64_t samples_, ranks_, rank_;
};

class TextSource final : public BatchSource {
 public:
  TextSource(data::Dataset dataset, const JobConfig& job, const layout::RankGrid& grid)
      : dataset_(std::move(dataset)), job_(job), share_(job, grid) {}

  StepBatches Step(int64_t first_sample) const override {
    const int64_t length = job_.engine.model.seq_length;
    const int64_t samples = SamplesOfStep(first_sample);
    return {BatchesOf(layout::kTrain, first_sample, samples), samples * length, length};
  }

  int64_t SamplesOfStep(int64_t first_sample) const override {
    return job_.batch_schedule.SizeAt(first_sample);
  }

  Batches Evaluation(layout::Split split) const override {
    return BatchesOf(
        split, 0, dataset_.HasSamples(split) ? job_.loop.eval_iters * job_.global_batch_size : 0);
  }

  std::vector<v1::DataFingerprint> Fingerprints() const override { return dataset_.Fingerprints(); }

 private:
  Batches BatchesOf(layout::Split split, int64_t first_sample, int64_t count) const {
    return {share_.MicroBatchesIn(count), [=, this](int64_t index) {
              const layout::Range samples = share_.SamplesOf(first_sample, index);
              const int64_t width = job_.engine.model.seq_length + 1;
              MicroBatch batch{at::empty({samples.size(), width}, at::kLong), samples.begin};
              const std::span ids(batch.tokens.data_ptr<int64_t>(), samples.size() * width);
              for (int64_t i = 0; i < samples.size(); ++i)
                ThrowIfError(
                    dataset_.ReadSample(split, samples.begin + i, ids.subspan(i * width, width)));
              return batch;
            }};
  }

  data::Dataset dataset_;
  const JobConfig& job_;
  RankShare share_;
};

// Rows past the last epoch, or past the end of an evaluated split, are left empty.
class ConversationSource final : public BatchSource {
 public:
  ConversationSource(data::ConversationSet set, const JobConfig& job,
                     distributed::Communicator& communicator)
      : set_(std::move(set)),
        job_(job),
        communicator_(communicator),
        share_(job, communicator.grid()),
        end_(job.loop.epochs > 0 ? SamplesInEpochs(job.loop.epochs, set_.RowsIn(layout::kTrain))
                                 : INT64_MAX) {}

  StepBatches Step(int64_t first_sample) const override {
    const layout::RankGrid& grid = communicator_.grid();
    const ModelConfig& model = job_.engine.model;
    const int64_t count = share_.MicroBatchesIn(job_.batch_schedule.SizeAt(first_sample));
    // All micro-batches' tokens, and then the step's loss terms and its squared lengths.
    std::vector<int64_t> sums(count * grid.data_parallel() + 2);
    const auto own = std::make_shared<std::vector<ConversationBatch>>(count);
    for (int64_t index = 0; index < count; ++index) {
      const layout::Samples& samples = (*own)[index].samples =
          Read(layout::kTrain, share_.SamplesOf(first_sample, index), end_);
      if (!grid.counts_samples()) continue;
      sums[share_.GlobalIndex(index)] = samples.tokens();
      sums[sums.size() - 2] += model.dpo ? std::ssize(samples.lengths) / 2 : samples.labels();
      for (const int64_t length : samples.lengths) sums.back() += length * length;
    }
    communicator_.world().AllReduce(sums);
    const auto terms = static_cast<double>(std::max<int64_t>(1, sums[sums.size() - 2]));
    const int64_t squares = sums.back();
    std::exclusive_scan(sums.begin(), sums.end(), sums.begin(), int64_t{0});
    const int64_t tokens = sums[sums.size() - 2];
    for (int64_t index = 0; index < count; ++index) {
      ConversationBatch& batch = (*own)[index];
      batch.first_token =
          first_sample * model.seq_length * (model.dpo ? 2 : 1) + sums[share_.GlobalIndex(index)];
      batch.token_share = static_cast<double>(batch.samples.tokens()) /
                          static_cast<double>(std::max<int64_t>(1, tokens));
      batch.weight = 1 / terms;
    }
    return {{count, [own](int64_t index) { return MicroBatch{.conversations = (*own)[index]}; }},
            tokens,
            squares / std::max<int64_t>(1, tokens)};
  }

  int64_t SamplesOfStep(int64_t first_sample) const override {
    return std::clamp<int64_t>(end_ - first_sample, 0, job_.batch_schedule.SizeAt(first_sample));
  }

  Batches Evaluation(layout::Split split) const override {
    const int64_t rows = set_.RowsIn(split);
    const int64_t steps =
        std::min(job_.loop.eval_iters, layout::CeilDiv(rows, job_.global_batch_size));
    return {share_.MicroBatchesIn(steps * job_.global_batch_size), [=, this](int64_t index) {
              return MicroBatch{.conversations = ConversationBatch{
                                    Read(split, share_.SamplesOf(0, index), rows)}};
            }};
  }

  std::vector<v1::DataFingerprint> Fingerprints() const override {
    auto fingerprints = set_.Fingerprints();
    ThrowIfError(fingerprints.status());
    return *std::move(fingerprints);
  }

 private:
  layout::Samples Read(layout::Split split, layout::Range rows, int64_t end) const {
    layout::Samples samples;
    for (int64_t row = rows.begin; row < std::min(rows.end, end); ++row)
      ThrowIfError(set_.AppendRow(split, row, samples));
    return samples;
  }

  data::ConversationSet set_;
  const JobConfig& job_;
  distributed::Communicator& communicator_;
  RankShare share_;
  int64_t end_;  // The first row that is not trained.
};

}  // namespace

absl::StatusOr<std::unique_ptr<BatchSource>> BatchSource::Open(
    const DataConfig& config, const JobConfig& job, distributed::Communicator& communicator) {
  if (config.chat) {
    ABSL_ASSIGN_OR_RETURN(data::ConversationSet set, data::ConversationSet::Open(config));
    return std::make_unique<ConversationSource>(std::move(set), job, communicator);
  }
  ABSL_ASSIGN_OR_RETURN(data::Dataset dataset, data::Dataset::Open(config));
  return std::make_unique<TextSource>(std::move(dataset), job, communicator.grid());
}

}  // namespace ballast::trainer
