#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/distributed/bucket_gathers.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/use_history.h"

namespace ballast::distributed {

// ZeRO-3: all-gathers each bucket of which a rank keeps only its shard, for the passes that use it.
// The whole buckets are a cache of bounded size. A bucket stays in it until its room is needed, so
// a recompute and its backward pass share an all-gather, as do a micro-batch's last layer's two
// passes.
//
// Every decision follows from the order of the calls and from nominal sizes. All ranks of a stage
// therefore start the same all-gathers in the same order.
class ShardedWeights {
 public:
  // `window` bounds the cache, in elements. Without `learn_order`, a bucket's first use in a pass
  // prefetches its neighbour in the order of definition. With it, the whole window is filled in
  // the order in which earlier passes used the buckets.
  ShardedWeights(BucketGathers& gathers, int64_t window, bool learn_order)
      : gathers_(gathers), window_(window), learn_order_(learn_order) {}

  // Takes on a buffer's transient buckets. The calls below know its bucket b by the result plus b.
  int Add(base::FlatBuffer& weights);

  void BeginPass(Pass pass, std::optional<Pass> next);
  // Returns once the bucket is whole. It stays so until each such call has had its `EndUse`.
  void BeginUse(int id);
  void EndUse(int id) noexcept { --entries_[id].uses; }
  // Empties the cache. Call it after the last pass, and before any shard changes outside a pass.
  void ReleaseAll();

 private:
  struct Entry {
    base::FlatBuffer* weights;
    int bucket;
    int uses = 0;
    int64_t last_use = 0;     // By `clock_`.
    bool awaits_use = false;  // It was prefetched in this pass, and has not been used since.
    Work gather;

    const layout::Bucket& layout() const { return weights->layout().buckets[bucket]; }
  };

  // What to keep or prefetch when the order of use is not known, with the most urgent first.
  std::vector<int> UpcomingByDefinition(int id) const;
  // Makes the longest run of `upcoming` whole that fits the window beside the buckets in use.
  void Prefetch(const std::vector<int>& upcoming);
  // Starts the all-gather unless the bucket is whole. It makes room among those not `wanted`.
  void Gather(int id, const std::vector<bool>& wanted);
  void Release(int id);
  bool IsWhole(int id) const;

  BucketGathers& gathers_;
  int64_t window_;
  bool learn_order_;
  std::vector<Entry> entries_;
  std::vector<int> whole_;  // The cache.
  int64_t whole_elements_ = 0;
  UseHistory history_;
  bool is_backward_ = false;
  int64_t clock_ = 0;  // It counts uses.
  int64_t pass_began_ = 0;
};

}  // namespace ballast::distributed
