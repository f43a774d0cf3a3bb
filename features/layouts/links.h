#pragma once

#include "ballast/v1/layouts.pb.h"

namespace ballast::features::layouts {

// The time of collectives in a group of `size` ranks that lie `stride` apart. A group of one rank
// takes none.
class Links {
 public:
  Links(const v1::RateSettings& rates, int size, int stride);

  // An all-gather or a reduce-scatter of a tensor that has so many bytes when it is whole. An
  // all-reduce is one of each.
  double AllGather(double bytes) const;
  // An all-to-all in which a rank sends so many bytes to each peer.
  double AllToAll(double bytes) const;
  // A message to the next rank of the group, over the slowest link that any such message takes.
  double Send(double bytes) const;

 private:
  double size_;
  double local_;          // The members that share a node.
  double intra_, inter_;  // In bytes a second.
  double latency_;        // In seconds.
};

}  // namespace ballast::features::layouts
