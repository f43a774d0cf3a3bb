#include "worker/trainer/engine/data_parallel.h"

#include <algorithm>
#include <utility>

#include "layout/bucket_window.h"
#include "worker/trainer/base/progress.h"

namespace ballast::trainer {

namespace {

int64_t WeightWindowOf(const params::ParameterStore& store, int64_t budget_bytes) {
  std::vector<const layout::StateLayout*> model = {&store.layout()};
  if (store.base() != nullptr) model.push_back(&store.base()->layout());
  return layout::WeightWindow(model, layout::CeilDiv(budget_bytes, store.is_bf16() ? 2 : 4));
}

}  // namespace

DataParallel::DataParallel(const EngineConfig& config, params::ParameterStore& trained,
                           const std::vector<params::ParameterStore*>& frozen,
                           optim::Optimizer& optimizer, distributed::Communicator& communicator)
    : buffers_{trained.gradients()},
      gathers_(communicator),
      gatherer_(trained.weights(), gathers_, config.gather),
      sharded_(gathers_, WeightWindowOf(trained, config.gather.budget_bytes),
               config.gather.learn_order),
      reducer_(*trained.gradients(), communicator,
               {.overlap = config.overlap_reduce,
                .window =
                    layout::GradientWindow(trained.layout(), config.model.shape.shares_embedding()),
                .before_release = [&optimizer](int bucket) { optimizer.UpdateEarly(bucket); }}) {
  InstallHooks(trained);
  for (params::ParameterStore* store : frozen) InstallHooks(*store);
}

void DataParallel::InstallHooks(params::ParameterStore& store) {
  const base::FlatBuffer& weights = *buffers_.emplace_back(&store.weights());
  const int first = sharded_.Add(store.weights());
  const bool trains = store.gradients() != nullptr;
  params::BucketHooks hooks;
  hooks.before_use = [this, &weights, first, trains](int bucket) {
    if (weights.IsTransient(bucket)) {
      sharded_.BeginUse(first + bucket);
    } else if (trains) {
      gatherer_.WaitForBucket(bucket);
    }
    NoteProgress();
  };
  hooks.after_use = [this, &weights, first](int bucket) {
    if (weights.IsTransient(bucket)) sharded_.EndUse(first + bucket);
  };
  hooks.before_gradient = [this](int bucket) {
    reducer_.Open(bucket);
    NoteProgress();
  };
  hooks.gradient_done = [this](int bucket) { reducer_.TensorDone(bucket); };
  store.set_hooks(std::move(hooks));
}

void DataParallel::BeginStep() {
  reducer_.BeginStep();
  gatherer_.BeginForward();
}

void DataParallel::FinishStep() {
  sharded_.ReleaseAll();
  reducer_.Finish();
  gatherer_.Finish();
}

void DataParallel::FinishEvaluation() {
  sharded_.ReleaseAll();
  // An evaluation may leave a prefetched bucket unused, and the weights may change next.
  gatherer_.GatherAll();
}

void DataParallel::BeginPass(distributed::Pass pass, std::optional<distributed::Pass> next,
                             bool is_last_micro_batch) {
  reducer_.set_last_micro_batch(is_last_micro_batch);
  sharded_.BeginPass(pass, next);
  NoteProgress();
}

int64_t DataParallel::TransientBytes() const {
  int64_t bytes = 0;
  for (const base::FlatBuffer* buffer : buffers_) bytes += buffer->acquired_bytes();
  return bytes;
}

void DataParallel::NoteProgress() {
  progress::Note();
  peak_transient_bytes_ = std::max(peak_transient_bytes_, TransientBytes());
}

}  // namespace ballast::trainer
