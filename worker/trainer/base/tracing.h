#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <string_view>
#include <utility>

#include "worker/trainer/base/device_timer.h"

// Records the profiler trace: what each of the process's threads does and when. While tracing is
// off, a span costs one atomic load. On a GPU, a span covers the time at which its work ran there.
// Thread-safe.
namespace ballast::tracing {

using base::Moment;
using Clock = Moment::Clock;

// A number that describes a span. One with an empty name is left out.
struct Detail {
  std::string_view name;
  int64_t value = 0;
};

// One span of the trace. Its names must be string literals that need no escaping in JSON.
struct Entry {
  std::string_view name;
  Moment begin;
  Moment end;
  std::array<Detail, 3> details{};
  std::string_view track;  // If it is empty, `Add` uses the calling thread's track.
};

// A recording keeps this many entries, about 160 MB, and only counts later ones.
inline constexpr size_t kMaxEntries = 1'000'000;

struct Recording {
  std::deque<Entry> entries;
  int64_t dropped = 0;
  Moment start;  // The device was idle then, so that its time and the host's agree.

  // Returns a moment's time on the host's clock. It waits for the device to reach it.
  Clock::time_point TimeOf(const Moment& moment) const {
    return start.on_host() + std::chrono::round<Clock::duration>(moment - start);
  }
};

namespace internal {
inline std::atomic<bool> recording = false;
}  // namespace internal

void Start();
Recording Stop();
inline bool IsOn() { return internal::recording.load(std::memory_order_relaxed); }

void Add(Entry entry);

// Names the calling thread's track, its row in the trace viewer. At first it is "compute".
// Returns the name that it had.
std::string_view NameThread(std::string_view track);

// Records a span that lasts as long as this object.
class Span {
 public:
  explicit Span(std::string_view name, Detail first = {}, Detail second = {}, Detail third = {}) {
    if (IsOn()) entry_ = {name, Moment::Now(), {}, {first, second, third}};
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (entry_.name.empty()) return;
    entry_.end = Moment::Now();
    Add(std::move(entry_));
  }

 private:
  Entry entry_;
};

}  // namespace ballast::tracing
