#pragma once

#include <cstdint>
#include <functional>

namespace ballast::kernels::cpu {

// Calls `body(begin, end)` on disjoint ranges that cover [0, count). It uses several threads if
// there is enough work, which it judges by the number of elements that each index stands for.
void ParallelRanges(int64_t count, int64_t elements_each,
                    const std::function<void(int64_t, int64_t)>& body);

// Calls `body(task)` for each of [0, count) on up to `threads` threads. Each thread takes the next
// task when it is free, so a thread on a busy core holds up no other.
void ForEachTask(int64_t count, int64_t threads, const std::function<void(int64_t)>& body);

// Calls `body(row)` for each row of `width` elements, split as by `ParallelRanges`.
template <typename Body>
void ForEachRow(int64_t rows, int64_t width, const Body& body) {
  ParallelRanges(rows, width, [&body](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace ballast::kernels::cpu
