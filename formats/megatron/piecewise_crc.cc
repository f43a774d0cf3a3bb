#include "formats/megatron/piecewise_crc.h"

#include <zlib.h>

#include <iterator>

namespace ballast::megatron {

void PiecewiseCrc::Add(int64_t offset, std::span<const std::byte> bytes) {
  // A rank that reads some columns of each row would add runs that never join.
  constexpr size_t kMaxRuns = 4096;
  const int64_t end = offset + std::ssize(bytes);
  const auto next = runs_.upper_bound(offset);
  auto run = next == runs_.begin() ? runs_.end() : std::prev(next);
  const bool touches_next = next != runs_.end() && next->first == end;
  if (bytes.empty() || (next != runs_.end() && next->first < end)) return;
  if (run != runs_.end() && run->second.end > offset) return;
  if (run == runs_.end() || run->second.end < offset) {
    if (runs_.size() >= kMaxRuns && !touches_next) return;
    run = runs_.emplace(offset, Run{}).first;
  }
  Run& own = run->second;
  own.crc = crc32_z(own.crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  own.end = end;
  if (!touches_next) return;
  own.crc = crc32_combine(own.crc, next->second.crc, next->second.end - end);
  own.end = next->second.end;
  runs_.erase(next);
}

std::optional<uint32_t> PiecewiseCrc::Whole(int64_t size) const {
  const auto first = runs_.find(0);
  if (first == runs_.end() || first->second.end != size) return std::nullopt;
  return first->second.crc;
}

}  // namespace ballast::megatron
