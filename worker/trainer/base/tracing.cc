#include "worker/trainer/base/tracing.h"

#include <mutex>
#include <optional>
#include <utility>

namespace ballast::tracing {
namespace {

std::mutex recording_mutex;
std::optional<Recording> recorded;  // Guarded by `recording_mutex`.
thread_local std::string_view own_track = "compute";

}  // namespace

void Start() {
  const std::scoped_lock lock(recording_mutex);
  recorded.emplace();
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
  recorded->entries.push_back(entry);
}

void NameThread(std::string_view track) { own_track = track; }

}  // namespace ballast::tracing
