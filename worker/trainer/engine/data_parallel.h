#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "plan/config/engine.h"
#include "worker/trainer/distributed/bucket_gathers.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/gradient_reducer.h"
#include "worker/trainer/distributed/sharded_weights.h"
#include "worker/trainer/distributed/weight_gatherer.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::trainer {

// Megatron's DistributedDataParallel and FSDP in one. It hooks into the stores, so that the layers
// find their weights gathered, and their gradients get reduced.
class DataParallel {
 public:
  // `frozen` are the stores that do not train. `optimizer` gets the buckets whose gradients are
  // released.
  DataParallel(const EngineConfig& config, params::ParameterStore& trained,
               const std::vector<params::ParameterStore*>& frozen, optim::Optimizer& optimizer,
               distributed::Communicator& communicator);
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;

  // These two go around passes that compute gradients. Afterwards, those have been reduced.
  void BeginStep();
  void FinishStep();
  // These two go around any other passes.
  void BeginEvaluation() { gatherer_.BeginForward(); }
  void FinishEvaluation();

  // `next` is the pass that follows between the same two calls, if any does.
  void BeginPass(distributed::Pass pass, std::optional<distributed::Pass> next,
                 bool is_last_micro_batch = false);

  // Call it after the shards of the weights have changed.
  void WeightsChanged() { gatherer_.Invalidate(); }

  distributed::GatherStats TakeGatherStats() { return gathers_.TakeStats(); }
  // The time for which passes have waited for all-gathers, and for reductions.
  std::array<base::DeviceTimer, 2> waited() const { return {gathers_.waited(), reducer_.waited()}; }
  // The memory of the transient buckets, now and at its highest.
  int64_t TransientBytes() const;
  int64_t peak_transient_bytes() const { return peak_transient_bytes_; }

 private:
  void InstallHooks(params::ParameterStore& store);
  // It follows every call that may have acquired memory.
  void NoteProgress();

  std::vector<const base::FlatBuffer*> buffers_;
  distributed::BucketGathers gathers_;
  distributed::WeightGatherer gatherer_;
  distributed::ShardedWeights sharded_;
  distributed::GradientReducer reducer_;
  int64_t peak_transient_bytes_ = 0;
};

}  // namespace ballast::trainer
