#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/megatron/dist_index.h"
#include "formats/megatron/store.h"

namespace ballast::megatron {

// The distributed optimizer's state in its default form, `dp_reshardable`: each model-parallel
// rank's flat buckets, without the names of what is in them. This works out their order from the
// saved arguments. A reader must compare the master weights with the model's, as the proof.
class DistBuckets {
 public:
  // The name under which the checkpoint has each parameter.
  using FoundNames = std::map<const Parameter*, const Parameter::Name*>;

  // Returns `StateIsLeft` if the buckets are not those that the arguments give. `index` and `model`
  // must outlive the result.
  static absl::StatusOr<DistBuckets> Find(const DistIndex& index, const Model& model,
                                          const SavedArgs& saved, const FoundNames& names);

  Pieces PiecesOf(OpenArchives& archives, Array array, const Parameter& parameter,
                  int expert) const;

 private:
  friend class BucketMapper;

  using Bucket = std::array<const DistTensor*, kArrays>;
  struct Shard {
    Bucket bucket;
    int64_t offset = 0;
  };
  struct Placed {
    Sharding sharding;
    std::vector<Shard> shards;
  };

  std::map<std::pair<const Parameter*, int>, Placed> placed_;  // The key has the expert.
};

}  // namespace ballast::megatron
