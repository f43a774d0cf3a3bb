#include "server/coordinator/worker_pool.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "protocol/device.h"

namespace ballast::server {

void WorkerPool::Attach(const v1::Worker& worker, WorkerChannel& channel, Clock::time_point now) {
  Entry& entry = workers_[worker.worker_id()];
  if (entry.channel != nullptr) entry.channel->Close();
  entry.info = worker;
  entry.channel = &channel;
  entry.last_seen = now;
  MembershipChanged();
}

void WorkerPool::Detach(const std::string& id) {
  workers_.at(id).channel = nullptr;
  MembershipChanged();
}

void WorkerPool::Remove(const std::string& id) {
  const auto removed = workers_.extract(id);
  if (removed && removed.mapped().channel != nullptr) removed.mapped().channel->Close();
  MembershipChanged();
}

void WorkerPool::SetDraining(const std::string& id) {
  workers_.at(id).info.set_draining(true);
  MembershipChanged();
}

void WorkerPool::SlotsChanged() {
  ++changes_;
  snapshot_.reset();
}

void WorkerPool::MembershipChanged() {
  ++pool_version_;
  SlotsChanged();
}

bool WorkerPool::IsAttached(const std::string& id, const WorkerChannel& channel) const {
  const auto found = workers_.find(id);
  return found != workers_.end() && found->second.channel == &channel;
}

void WorkerPool::MarkSeen(const std::string& id, Clock::time_point now) {
  workers_.at(id).last_seen = now;
}

void WorkerPool::MarkAllSeen(Clock::time_point now) {
  for (auto& [id, entry] : workers_) entry.last_seen = now;
}

std::vector<std::string> WorkerPool::SilentSince(Clock::time_point time) const {
  std::vector<std::string> ids;
  for (const auto& [id, entry] : workers_) {
    if (entry.last_seen < time) ids.push_back(id);
  }
  return ids;
}

void WorkerPool::TakeSlot(const std::string& id, int64_t bytes) {
  Entry& entry = workers_[id];
  entry.info.set_worker_id(id);
  ++entry.used.slots;
  entry.used.bytes += bytes;
  SlotsChanged();
}

void WorkerPool::ReleaseSlot(const std::string& id, int64_t bytes) {
  Resources& used = workers_.at(id).used;
  --used.slots;
  used.bytes -= bytes;
  SlotsChanged();
}

void WorkerPool::Send(const std::string& id, v1::CoordinatorMessage message) const {
  const auto found = workers_.find(id);
  if (found == workers_.end() || found->second.channel == nullptr) return;
  found->second.channel->Send(std::move(message));
}

std::string WorkerPool::Label(const std::string& id) const {
  const auto found = workers_.find(id);
  if (found == workers_.end() || found->second.info.name().empty()) return Printable(id);
  return absl::StrCat(Printable(id), " (", Printable(found->second.info.name()), ")");
}

std::vector<v1::Worker> WorkerPool::List() const {
  std::vector<v1::Worker> workers;
  for (const auto& [id, entry] : workers_) {
    v1::Worker& worker = workers.emplace_back(entry.info);
    worker.set_free_slots(entry.Free().slots);
    worker.set_free_memory_bytes(entry.Free().bytes);
    worker.set_connected(entry.channel != nullptr);
  }
  return workers;
}

const WorkerPool::Snapshot& WorkerPool::snapshot() {
  if (snapshot_) return *snapshot_;
  Snapshot& snapshot = snapshot_.emplace(Snapshot{.pool_version = pool_version_});
  for (const auto& [id, entry] : workers_) {
    const v1::Worker& worker = entry.info;
    if (entry.channel == nullptr || worker.draining()) continue;
    if (worker.version() != release_) {
      ++snapshot.other_workers;
      snapshot.other_versions.insert(worker.version());
      continue;
    }
    snapshot.workers.push_back(&worker);
    snapshot.nodes.push_back({{worker.slots(), worker.memory_bytes()},
                              entry.Free(),
                              worker.device() == kCudaDevice ? worker.gpu_memory_bytes() : 0});
    snapshot.max_threads_per_rank =
        std::max(snapshot.max_threads_per_rank, worker.cores() / worker.slots());
  }
  snapshot.total = ClusterCapacity(snapshot.nodes, &NodeResources::total);
  snapshot.free = ClusterCapacity(snapshot.nodes, &NodeResources::free);
  return snapshot;
}

}  // namespace ballast::server
