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
  entry.heard = now;
  RosterChanged();
}

void WorkerPool::Detach(const std::string& id) {
  workers_.at(id).channel = nullptr;
  RosterChanged();
}

void WorkerPool::Remove(const std::string& id) {
  const auto removed = workers_.extract(id);
  if (removed && removed.mapped().channel != nullptr) removed.mapped().channel->Close();
  RosterChanged();
}

void WorkerPool::SetDraining(const std::string& id) {
  workers_.at(id).info.set_draining(true);
  RosterChanged();
}

void WorkerPool::SlotsChanged() {
  ++changes_;
  supply_.reset();
}

void WorkerPool::RosterChanged() {
  ++roster_;
  SlotsChanged();
}

bool WorkerPool::IsAttached(const std::string& id, const WorkerChannel& channel) const {
  const auto found = workers_.find(id);
  return found != workers_.end() && found->second.channel == &channel;
}

void WorkerPool::Heard(const std::string& id, Clock::time_point now) {
  workers_.at(id).heard = now;
}

void WorkerPool::HeardAll(Clock::time_point now) {
  for (auto& [id, entry] : workers_) entry.heard = now;
}

std::vector<std::string> WorkerPool::SilentSince(Clock::time_point time) const {
  std::vector<std::string> ids;
  for (const auto& [id, entry] : workers_) {
    if (entry.heard < time) ids.push_back(id);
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
  Capacity& used = workers_.at(id).used;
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

const WorkerPool::Supply& WorkerPool::supply() {
  if (supply_) return *supply_;
  Supply& supply = supply_.emplace(Supply{.roster = roster_});
  for (const auto& [id, entry] : workers_) {
    const v1::Worker& worker = entry.info;
    if (entry.channel == nullptr || worker.draining()) continue;
    if (worker.version() != release_) {
      ++supply.other_workers;
      supply.other_versions.insert(worker.version());
      continue;
    }
    supply.workers.push_back(&worker);
    supply.offers.push_back({{worker.slots(), worker.memory_bytes()},
                             entry.Free(),
                             worker.device() == kCudaDevice ? worker.gpu_memory_bytes() : 0});
    supply.most_threads = std::max(supply.most_threads, worker.cores() / worker.slots());
  }
  supply.idle = Rooms(supply.offers, &Offer::all);
  supply.free = Rooms(supply.offers, &Offer::free);
  return supply;
}

}  // namespace ballast::server
