#include "worker/trainer/base/allocator.h"

#include <c10/core/CPUAllocator.h>

#include <fstream>
#include <string>

#include "worker/trainer/base/arena.h"

namespace ballast::base {
namespace {

Arena& TensorArena() {
  static auto* const arena = new Arena;  // Tensors may outlive `main`.
  return *arena;
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes > 0 ? TensorArena().Allocate(bytes) : nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, bytes == 0 || block != nullptr, "Out of memory: ", bytes,
                     " more bytes were needed, with ", LiveHostTensorBytes(), " in use.");
    return {block, block, &Free, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* block) {
    if (block != nullptr) TensorArena().Free(block);
  }
};

}  // namespace

void InstallTensorAllocator() {
  static auto* const allocator = new ArenaAllocator;
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

int64_t LiveHostTensorBytes() { return static_cast<int64_t>(TensorArena().live_bytes()); }

// This avoids getrusage, whose figure includes the parent's memory at the fork.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace ballast::base
