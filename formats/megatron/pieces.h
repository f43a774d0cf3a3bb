#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "formats/megatron/parameters.h"
#include "formats/megatron/tensor_view.h"
#include "layout/range.h"

namespace ballast::megatron {

// A rectangle of a parameter that is stored as one row-major array, or as a part of one.
struct Piece {
  layout::Range rows;
  layout::Range columns;
  ElementReader read;  // It opens its file only when it is called.
  int64_t first = 0;   // Where the rectangle starts in what `read` reads.
};
using Pieces = std::vector<Piece>;

// Puts pieces in the order that the other functions need.
void SortPieces(Pieces& pieces);

// Whether the pieces form a grid that covers each element exactly once.
bool CoversOnce(const Pieces& pieces, int64_t rows, int64_t columns);

// Reads from the matrix that the pieces cover. Returns OutOfRange for an element that none has.
absl::Status ReadPieces(const Pieces& pieces, int64_t columns, int64_t first,
                        std::span<float> values);

// How tensor parallelism has cut a parameter. At most one of the counts is above 1.
struct Sharding {
  int64_t by_rows = 1;
  int64_t by_columns = 1;

  int64_t shards() const { return by_rows * by_columns; }
  bool Divides(const Parameter& parameter) const;
  Sizes ShardShape(const Parameter& parameter) const;
  // Adds the pieces of one rank's shard, which `read` reads.
  void AddPieces(const Parameter& parameter, int64_t shard, const ElementReader& read,
                 Pieces& pieces) const;
};

}  // namespace ballast::megatron
