#include "worker/trainer/base/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <new>

#include "layout/range.h"

namespace ballast::base {
namespace {

constexpr size_t kMostReserved = size_t{8} << 40;
constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

Arena::Arena() : reserved_(kMostReserved) {
  // The system may allow a smaller range, as under `ulimit -v`.
  for (; reserved_ >= kHugePage; reserved_ /= 2) {
    void* range = mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range == MAP_FAILED) continue;
    base_ = static_cast<char*>(range);
    madvise(base_, reserved_, MADV_HUGEPAGE);
    return;
  }
  throw std::bad_alloc();
}

Arena::~Arena() { munmap(base_, reserved_); }

void* Arena::Allocate(size_t bytes) {
  if (bytes > reserved_) return nullptr;
  bytes = layout::RoundUp(bytes, kAlignment);
  const std::scoped_lock lock(mutex_);
  size_t offset = top_;
  if (const auto hole = holes_by_size_.lower_bound({bytes, 0}); hole != holes_by_size_.end()) {
    const size_t hole_bytes = hole->first;
    offset = hole->second;
    RemoveHole(offset, hole_bytes);
    if (hole_bytes > bytes) AddHole(offset + bytes, hole_bytes - bytes);
  } else if (!RaiseTop(bytes)) {
    return nullptr;
  }
  blocks_.emplace(offset, bytes);
  live_ += bytes;
  return base_ + offset;
}

void Arena::Free(void* block) {
  const std::scoped_lock lock(mutex_);
  size_t begin = static_cast<char*>(block) - base_;
  size_t end = begin + blocks_.extract(begin).mapped();
  live_ -= end - begin;
  if (const auto after = holes_.find(end); after != holes_.end()) {
    end += after->second;
    RemoveHole(after->first, after->second);
  }
  if (const auto after = holes_.lower_bound(begin); after != holes_.begin()) {
    const auto [offset, bytes] = *std::prev(after);
    if (offset + bytes == begin) {
      begin = offset;
      RemoveHole(offset, bytes);
    }
  }
  if (end == top_) {
    top_ = begin;
  } else {
    AddHole(begin, end - begin);
  }
}

size_t Arena::live_bytes() const {
  const std::scoped_lock lock(mutex_);
  return live_;
}

size_t Arena::footprint_bytes() const {
  const std::scoped_lock lock(mutex_);
  return highest_top_;
}

bool Arena::RaiseTop(size_t bytes) {
  if (bytes > reserved_ - top_) return false;
  if (const size_t needed = layout::RoundUp(top_ + bytes, kHugePage); needed > writable_) {
    if (mprotect(base_ + writable_, needed - writable_, PROT_READ | PROT_WRITE) != 0) return false;
    writable_ = needed;
  }
  top_ += bytes;
  highest_top_ = std::max(highest_top_, top_);
  return true;
}

void Arena::AddHole(size_t offset, size_t bytes) {
  holes_.emplace(offset, bytes);
  holes_by_size_.emplace(bytes, offset);
}

void Arena::RemoveHole(size_t offset, size_t bytes) {
  holes_.erase(offset);
  holes_by_size_.erase({bytes, offset});
}

}  // namespace ballast::base
