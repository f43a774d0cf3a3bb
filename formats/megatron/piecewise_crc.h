#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

namespace ballast::megatron {

// The CRC-32 of bytes that are read in pieces, in any order.
class PiecewiseCrc {
 public:
  // A piece that overlaps an earlier one is ignored.
  void Add(int64_t offset, std::span<const std::byte> bytes);
  // The checksum, once the pieces cover all of [0, size).
  std::optional<uint32_t> Whole(int64_t size) const;

 private:
  struct Run {
    int64_t end = 0;
    uint32_t crc = 0;
  };
  std::map<int64_t, Run> runs_;  // The key is where a run begins. No two touch.
};

}  // namespace ballast::megatron
