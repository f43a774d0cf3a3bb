#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

namespace ballast::base {

// Best-fit allocation from one address range that only grows. A step frees and takes the same
// hundreds of megabytes; malloc would return them to the system and fault them in again, and would
// mix them with small, long-lived blocks that keep neighbours from merging. Thread-safe.
class Arena {
 public:
  static constexpr size_t kAlignment = 64;

  // Reserves addresses, but no memory.
  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Returns null if the system has no more memory. `bytes` must be above 0.
  void* Allocate(size_t bytes);
  void Free(void* block);

  // The total size of the blocks that are not yet freed, each rounded up to the alignment.
  size_t live_bytes() const;
  // The memory that the arena keeps resident, which reaches to the end of its highest block ever.
  size_t footprint_bytes() const;

 private:
  bool RaiseTop(size_t bytes);
  void AddHole(size_t offset, size_t bytes);
  void RemoveHole(size_t offset, size_t bytes);

  char* base_ = nullptr;
  size_t reserved_;

  mutable std::mutex mutex_;  // It guards all members below.
  size_t top_ = 0;            // Everything from here up is free.
  size_t highest_top_ = 0;
  size_t writable_ = 0;
  size_t live_ = 0;
  std::unordered_map<size_t, size_t> blocks_;          // Each live block's size, by offset.
  std::map<size_t, size_t> holes_;                     // Each free gap's size, by offset.
  std::set<std::pair<size_t, size_t>> holes_by_size_;  // The same gaps, as size and offset.
};

}  // namespace ballast::base
