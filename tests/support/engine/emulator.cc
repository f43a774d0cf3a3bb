#include "tests/support/engine/emulator.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace ballast::simulated {
namespace {

using kernels::cuda::Grid;
using kernels::cuda::kWarp;

#if __has_feature(address_sanitizer)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

struct Context {
  ucontext_t registers{};
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

// AddressSanitizer must be told of each change of stacks.
void Arrive(void* fake_stack, Context* from) {
  if constexpr (kSanitized) {
    __sanitizer_finish_switch_fiber(fake_stack, from != nullptr ? &from->stack : nullptr,
                                    from != nullptr ? &from->stack_bytes : nullptr);
  }
}

void Switch(Context& from, Context& to) {
  void* fake_stack = nullptr;
  if constexpr (kSanitized) __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  swapcontext(&from.registers, &to.registers);
  Arrive(fake_stack, nullptr);
}

struct Block;

// The thread that kernels/cuda/bodies/thread.h describes. Its fiber runs one body after another.
class Thread {
 public:
  enum class Stop { kAtEnd, kAtBarrier, kAtShuffle };

  Thread(Block& block, int index) : block_(block), index_(index) {
    constexpr size_t kStackBytes = 128 << 10;
    stack_ =
        std::make_unique_for_overwrite<char[]>(kStackBytes);  // NOLINT(modernize-avoid-c-arrays)
    getcontext(&context_.registers);
    context_.registers.uc_stack = {stack_.get(), 0, kStackBytes};
    context_.stack = stack_.get();
    context_.stack_bytes = kStackBytes;
    makecontext(&context_.registers, &Loop, 0);
  }

  Stop Resume();
  uint64_t offered() const { return offered_; }

  // NOLINTBEGIN(readability-identifier-naming)
  int index() const { return index_; }
  int threads() const;
  int64_t block() const;
  int64_t blocks() const;
  // NOLINTEND(readability-identifier-naming)
  void* Shared();
  void Barrier() { Yield(Stop::kAtBarrier); }
  static void AtomicAdd(int64_t* word, int64_t value) { *word += value; }

  template <typename Number>
  Number ShuffleXor(Number value, int mask) {
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    std::memcpy(&value, &Exchange(bits)[(index_ % kWarp) ^ mask], sizeof value);
    return value;
  }

  uint32_t Ballot(bool vote) {
    uint32_t votes = 0;
    for (int lane = 0; const uint64_t own : Exchange(vote ? 1 : 0)) votes |= own << lane++;
    return votes;
  }

 private:
  static void Loop();
  void Yield(Stop stop);
  // Returns what each lane of the warp has offered.
  const std::array<uint64_t, kWarp>& Exchange(uint64_t value);

  static inline thread_local Thread* running = nullptr;

  Block& block_;
  int index_;
  std::unique_ptr<char[]> stack_;  // NOLINT(modernize-avoid-c-arrays)
  Context context_;
  Stop stop_ = Stop::kAtEnd;
  uint64_t offered_ = 0;
};

struct Block {
  Grid grid;
  int64_t index = 0;
  ThreadOrder order = ThreadOrder::kAscending;
  std::function<void(Thread&)> body;
  std::vector<std::unique_ptr<Thread>> threads;
  Context scheduler;
  std::array<uint64_t, kWarp> exchanged{};
  std::vector<int64_t> shared;

  // Calls `step(i)` for each of [0, count). All must stop at the same place, which it returns.
  Thread::Stop InOrder(int64_t count, const std::function<Thread::Stop(int64_t)>& step) const {
    Thread::Stop first = Thread::Stop::kAtEnd;
    for (int64_t i = 0; i < count; ++i) {
      const Thread::Stop stop = step(order == ThreadOrder::kAscending ? i : count - 1 - i);
      if (i == 0) first = stop;
      if (stop != first) throw std::logic_error("Only some threads reached a barrier or a shuffle");
    }
    return first;
  }

  Thread::Stop RunWarp(int64_t warp) {
    const std::span lanes = std::span(threads).subspan(warp * kWarp, kWarp);
    for (;;) {
      const Thread::Stop stop = InOrder(kWarp, [&](int64_t lane) { return lanes[lane]->Resume(); });
      if (stop != Thread::Stop::kAtShuffle) return stop;
      std::ranges::transform(lanes, exchanged.begin(), &Thread::offered);
    }
  }

  void Run() {
    while (std::ssize(threads) < grid.threads)
      threads.push_back(std::make_unique<Thread>(*this, threads.size()));
    InOrder(grid.blocks, [&](int64_t number) {
      index = number;
      shared.assign(kernels::cuda::kSharedBytes / sizeof(int64_t), -1);
      while (InOrder(grid.threads / kWarp, [&](int64_t warp) { return RunWarp(warp); }) ==
             Thread::Stop::kAtBarrier) {
      }
      return Thread::Stop::kAtEnd;
    });
  }
};

Thread::Stop Thread::Resume() {
  running = this;
  Switch(block_.scheduler, context_);
  return stop_;
}

int Thread::threads() const { return block_.grid.threads; }
int64_t Thread::block() const { return block_.index; }
int64_t Thread::blocks() const { return block_.grid.blocks; }
void* Thread::Shared() { return block_.shared.data(); }

void Thread::Loop() {
  Thread& self = *running;
  Arrive(nullptr, &self.block_.scheduler);
  for (;; self.Yield(Stop::kAtEnd)) self.block_.body(self);
}

void Thread::Yield(Stop stop) {
  stop_ = stop;
  Switch(context_, block_.scheduler);
}

const std::array<uint64_t, kWarp>& Thread::Exchange(uint64_t value) {
  offered_ = value;
  Yield(Stop::kAtShuffle);
  return block_.exchanged;
}

}  // namespace

void Emulate(const kernels::cuda::Kernel& kernel, ThreadOrder order) {
  // A launch that throws leaves its fibers in mid-kernel, and so must not hand them on.
  thread_local std::unique_ptr<Block> idle;
  std::unique_ptr<Block> block = idle != nullptr ? std::move(idle) : std::make_unique<Block>();
  block->order = order;
  std::visit(
      [&](const auto& body) {
        block->grid = body.grid();
        const int threads = block->grid.threads;
        if (threads % kWarp != 0 || threads == 0 || threads > body.kMostThreads)
          throw std::logic_error("A block's size breaks its launch bounds");
        static_assert(sizeof body <= 4096, "CUDA passes no larger arguments");
        block->body = [&body](Thread& thread) { body.Run(thread); };
      },
      kernel);
  block->Run();
  idle = std::move(block);
}

}  // namespace ballast::simulated
