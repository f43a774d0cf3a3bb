#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ballast/v1/worker_link.pb.h"
#include "server/scheduler/scheduler.h"

namespace ballast::server {

using Clock = std::chrono::steady_clock;

// A worker's stream. Neither call blocks or calls back.
class WorkerChannel {
 public:
  virtual ~WorkerChannel() = default;
  virtual void Send(v1::CoordinatorMessage message) = 0;
  virtual void Close() = 0;
};

// The workers that are connected, or whose ranks may still run. Not thread-safe.
class WorkerPool {
 public:
  // Only workers whose version is `release` are offered new work.
  explicit WorkerPool(std::string release) : release_(std::move(release)) {}

  // Replaces the worker's earlier stream, if it had one.
  void Attach(const v1::Worker& worker, WorkerChannel& channel, Clock::time_point now);
  void Detach(const std::string& id);
  void Remove(const std::string& id);

  // Whether this is the worker's present stream.
  bool IsAttached(const std::string& id, const WorkerChannel& channel) const;

  // False for one that is known only from the store.
  bool HasAttached(const std::string& id) const { return workers_.at(id).info.slots() > 0; }
  void SetDraining(const std::string& id);
  bool IsDraining(const std::string& id) const { return workers_.at(id).info.draining(); }

  void Heard(const std::string& id, Clock::time_point now);
  void HeardAll(Clock::time_point now);
  std::vector<std::string> SilentSince(Clock::time_point time) const;

  // Taking a slot of an unknown worker adds it as disconnected, as after a coordinator's restart.
  void TakeSlot(const std::string& id, int64_t bytes);
  void ReleaseSlot(const std::string& id, int64_t bytes);
  bool HasRanks(const std::string& id) const { return workers_.at(id).used.slots > 0; }

  // Dropped if the worker is disconnected.
  void Send(const std::string& id, v1::CoordinatorMessage message) const;

  // For messages.
  std::string Label(const std::string& id) const;

  std::vector<v1::Worker> List() const;
  // Rises whenever that list may have changed.
  int64_t changes() const { return changes_; }

  // What the workers that take new work offer: those of the release that are connected and not
  // draining.
  struct Supply {
    std::vector<const v1::Worker*> workers;
    std::vector<Offer> offers;  // Index by index.
    Rooms idle;
    Rooms free;
    int most_threads = 0;  // That any of them has for a rank.
    int64_t roster = 0;    // Changes when they do.
    // Of the workers that are left out for their version alone.
    int64_t other_workers = 0;
    std::set<std::string> other_versions;
  };
  // Valid until a worker or one of its slots changes, and cheap to ask for again until then.
  const Supply& supply();

 private:
  struct Entry {
    v1::Worker info;
    WorkerChannel* channel = nullptr;
    // One that is known only from the store first needs time to redial.
    Clock::time_point heard = Clock::now() + std::chrono::seconds(2);
    Capacity used;

    Capacity Free() const {
      return {std::max(0, info.slots() - used.slots),
              std::max<int64_t>(0, info.memory_bytes() - used.bytes)};
    }
  };

  void SlotsChanged();
  void RosterChanged();

  std::string release_;
  std::map<std::string, Entry> workers_;
  int64_t changes_ = 0;
  int64_t roster_ = 0;
  std::optional<Supply> supply_;
};

}  // namespace ballast::server
