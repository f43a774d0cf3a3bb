#include "worker/trainer/optim/optimizer.h"

#include <algorithm>
#include <iterator>

#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/muon.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::optim {

using layout::kBlockElements;

Optimizer::Optimizer(const params::ParameterStore& store, const OptimizerConfig& config,
                     distributed::Communicator& communicator)
    : store_(store),
      config_(config),
      state_(store, config),
      buckets_(store.layout().buckets.size()) {
  const layout::StateLayout& layout = store.layout();
  const base::FlatBuffer& gradients = *store.gradients();
  if (std::ranges::any_of(layout.buckets, &layout::Bucket::is_offloaded)) {
    offload_.emplace(store.device(),
                     layout::OffloadedPartElements(layout.owned_elements, config.offloaded_parts));
  }
  if (config.muon) orthogonalizer_.emplace(gradients, *config.muon, communicator);
  for (const layout::PlacedTensor& placed : layout.tensors) AddShards(placed);
  for (const layout::Segment& segment : layout.segments)
    buckets_[segment.bucket].gradients.push_back(gradients.KeptView(segment, segment.shard));
  for (int bucket = 0; bucket < std::ssize(buckets_); ++bucket) {
    if (gradients.kept(bucket) != layout::Kept::kNothing) kept_buckets_.push_back(bucket);
  }
}

// A block belongs to the subtensor in which it begins, so its stochastic rounding does not depend
// on where the shards are cut.
void Optimizer::AddShards(const layout::PlacedTensor& placed) {
  const layout::Segment& segment = store_.layout().segments[placed.segment];
  const layout::Range owned = layout::Intersect(placed.range, segment.owned);
  layout::Range flat{0, placed.range.begin};
  for (const layout::Subtensor& subtensor : placed.tensor.subtensors) {
    flat = {flat.end, flat.end + subtensor.size()};
    const layout::Range blocks = layout::Intersect(
        owned,
        {layout::RoundUp(flat.begin, kBlockElements), layout::RoundUp(flat.end, kBlockElements)});
    if (blocks.empty()) continue;
    const StateView state = View(segment, blocks);
    // Tensor-parallel subtensors take consecutive ranges of the key's stream, so that a range of
    // columns needs one kernel call and not one for each row.
    const int64_t first = subtensor.rows.begin * subtensor.logical_columns +
                          subtensor.columns.begin * subtensor.rows.size();
    BucketShards& bucket = buckets_[placed.bucket];
    (config_.muon && placed.tensor.is_hidden_matrix() ? bucket.muon : bucket.adamw)
        .push_back({&placed.tensor,
                    {.weights = state.weights,
                     .gradient = state.gradient,
                     .first_moment = state.at(kExpAvg),
                     .second_moment = state.at(kExpAvgSq),
                     .ema = state.at(kEma).values,
                     .decays = placed.tensor.is_matrix,
                     .rounding_key = config_.rounding_key.With(subtensor.name),
                     .first_index = first + blocks.begin - flat.begin}});
  }
}

void Optimizer::BeginStep(double learning_rate) {
  step_ = {.number = steps_ + 1,
           .learning_rate = learning_rate,
           .beta1 = config_.beta1,
           .beta2 = config_.beta2,
           .epsilon = config_.epsilon,
           .weight_decay = config_.weight_decay,
           .ema_decay = config_.ema_decay.value_or(0)};
  released_squares_.reset();
  released_buckets_ = 0;
}

void Optimizer::UpdateEarly(int bucket) {
  const at::Tensor squares = kernels::SumOfSquares(buckets_[bucket].gradients);
  released_squares_ = released_squares_.defined() ? released_squares_.add_(squares) : squares;
  ++released_buckets_;
  Update({&bucket, 1});
}

kernels::ExactSum Optimizer::SumSquaredGradients() const {
  const tracing::Span span("gradient norm");
  std::vector<at::Tensor> kept;
  for (const int bucket : kept_buckets_)
    std::ranges::copy(buckets_[bucket].gradients, std::back_inserter(kept));
  kernels::ExactSum sum;
  if (!kept.empty()) sum = kernels::ReadExactSum(kernels::SumOfSquares(kept));
  if (released_squares_.defined()) sum.AddWords(kernels::ReadExactSum(released_squares_).words());
  return sum;
}

void Optimizer::FinishStep(double gradient_norm) {
  TORCH_CHECK(released_buckets_ + kept_buckets_.size() == buckets_.size(),
              "A step did not update each bucket once");
  const double clip = config_.clip_norm;
  if (clip > 0) step_.gradient_scale = std::min(1.0, clip / (gradient_norm + 1e-6));
  Update(kept_buckets_);
  ++steps_;
  if (offload_) offload_->Finish();
}

void Optimizer::Update(std::span<const int> buckets) {
  using Shards = std::span<const kernels::AdamWTensors>;
  const tracing::Span span("update");
  UpdateShards(buckets, &BucketShards::adamw, [this](Shards some) { kernels::AdamW(some, step_); });
  if (!config_.muon || !orthogonalizer_) return;
  UpdateShards(
      buckets, &BucketShards::muon,
      [&step = step_, &muon = *config_.muon](Shards some) {
        kernels::MuonMomentum(some, step, muon);
      },
      [](kernels::AdamWTensors& shard) {
        shard.weights = {};
        shard.second_moment = {};
        shard.ema.reset();
      });
  orthogonalizer_->Run(buckets);
  UpdateShards(
      buckets, &BucketShards::muon, [this](Shards some) { kernels::MuonApply(some, step_); },
      [](kernels::AdamWTensors& shard) { shard.first_moment = shard.second_moment = {}; });
}

void Optimizer::UpdateShards(std::span<const int> buckets, Rule rule,
                             const OffloadStream::Update& update,
                             void (*drop)(kernels::AdamWTensors&)) {
  std::vector<kernels::AdamWTensors> resident;
  std::vector<kernels::AdamWTensors> offloaded;
  for (const int bucket : buckets) {
    auto& shards = store_.layout().buckets[bucket].is_offloaded ? offloaded : resident;
    for (const ParamShard& shard : buckets_[bucket].*rule) {
      kernels::AdamWTensors& tensors = shards.emplace_back(shard.tensors);
      tensors.rounding_key =
          tensors.rounding_key.With(store_.ExpertIn(*shard.tensor)).With(step_.number);
      if (drop != nullptr) drop(tensors);
    }
  }
  update(resident);
  if (offload_) offload_->Run(offloaded, update);
}

std::vector<at::Tensor> Optimizer::StateOfSlot(int layer, int slot) const {
  const layout::Segment* const segment = store_.SlotSegment(layer, slot);
  std::vector<at::Tensor> tensors;
  if (segment == nullptr) return tensors;
  StateView state = View(*segment, segment->owned);
  for (const at::Tensor* tensor : state.PersistentTensors()) tensors.push_back(*tensor);
  return tensors;
}

}  // namespace ballast::optim
