#include "worker/trainer/base/tracing.h"

#include <mutex>
#include <optional>
#include <utility>

#include "worker/trainer/base/device.h"

namespace ballast::tracing {
namespace {

std::mutex recording_mutex;
std::optional<Recording> recorded;  // Guarded by `recording_mutex`.
thread_local std::string_view own_track = "compute";

}  // namespace

void Start() {
  base::WaitFor(base::ThreadDevice());
  const std::scoped_lock lock(recording_mutex);
  recorded = Recording{.start = Moment::Now()};
  internal::recording = true;
}

Recording Stop() {
  const std::scoped_lock lock(recording_mutex);
  internal::recording = false;
  return std::exchange(recorded, std::nullopt).value_or(Recording());
}

void Add(Entry entry) {
  const std::scoped_lock lock(recording_mutex);
  if (!recorded) return;
  if (recorded->entries.size() >= kMaxEntries) {
    ++recorded->dropped;
    return;
  }
  if (entry.track.empty()) entry.track = own_track;
  recorded->entries.push_back(std::move(entry));
}

std::string_view NameThread(std::string_view track) { return std::exchange(own_track, track); }

}  // namespace ballast::tracing
