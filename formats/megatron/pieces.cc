#include "formats/megatron/pieces.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"

namespace ballast::megatron {
namespace {

std::pair<int64_t, int64_t> CornerOf(const Piece& piece) {
  return {piece.rows.begin, piece.columns.begin};
}

// Returns null if no piece has the element.
const Piece* PieceAt(const Pieces& pieces, int64_t row, int64_t column) {
  auto after = std::ranges::upper_bound(pieces, std::pair(row, INT64_MAX), {}, CornerOf);
  if (after == pieces.begin()) return nullptr;
  const int64_t top = std::prev(after)->rows.begin;
  after = std::ranges::upper_bound(pieces, std::pair(top, column), {}, CornerOf);
  if (after == pieces.begin()) return nullptr;
  const Piece& piece = *std::prev(after);
  return piece.rows.Contains(row) && piece.columns.Contains(column) ? &piece : nullptr;
}

}  // namespace

void SortPieces(Pieces& pieces) { std::ranges::sort(pieces, {}, CornerOf); }

bool CoversOnce(const Pieces& pieces, int64_t rows, int64_t columns) {
  layout::Range band;
  int64_t column = columns;
  for (const Piece& piece : pieces) {
    if (column == columns) {
      band = {band.end, piece.rows.end};
      column = 0;
    }
    if (piece.rows != band || piece.columns.begin != column) return false;
    column = piece.columns.end;
  }
  return band.end == rows && column == columns;
}

absl::Status ReadPieces(const Pieces& pieces, int64_t columns, int64_t first,
                        std::span<float> values) {
  while (!values.empty()) {
    const int64_t row = first / columns;
    const int64_t column = first % columns;
    const Piece* const piece = PieceAt(pieces, row, column);
    if (piece == nullptr) return absl::OutOfRangeError("No piece has the element.");
    const int64_t width = piece->columns.size();
    const int64_t start = (row - piece->rows.begin) * width + column - piece->columns.begin;
    const int64_t rest =
        width == columns ? piece->rows.size() * width - start : piece->columns.end - column;
    const int64_t count = std::min(rest, std::ssize(values));
    ABSL_RETURN_IF_ERROR(piece->read(piece->first + start, values.first(count)));
    values = values.subspan(count);
    first += count;
  }
  return absl::OkStatus();
}

bool Sharding::Divides(const Parameter& parameter) const {
  return parameter.rows % (by_rows * (parameter.is_gated ? 2 : 1)) == 0 &&
         parameter.columns % by_columns == 0;
}

Sizes Sharding::ShardShape(const Parameter& parameter) const {
  return parameter.Shape(parameter.rows / by_rows, parameter.columns / by_columns);
}

void Sharding::AddPieces(const Parameter& parameter, int64_t shard, const ElementReader& read,
                         Pieces& pieces) const {
  const int64_t halves = parameter.is_gated ? 2 : 1;
  const layout::Range columns =
      layout::EvenShard(parameter.columns, by_columns, shard % by_columns);
  for (int64_t half = 0; half < halves; ++half) {
    const layout::Range rows =
        layout::EvenShard(parameter.rows, halves * by_rows, half * by_rows + shard % by_rows);
    pieces.push_back({rows, columns, read, half * rows.size() * columns.size()});
  }
}

}  // namespace ballast::megatron
