#include "server/worker_pool.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::server {

void WorkerPool::Attach(const v1::Worker& worker, WorkerChannel& channel, Clock::time_point now) {
  Entry& entry = workers_[worker.worker_id()];
  if (entry.channel != nullptr) entry.channel->Close();
  entry.info = worker;
  entry.channel = &channel;
  entry.heard = now;
}

void WorkerPool::Detach(const std::string& id) { workers_.at(id).channel = nullptr; }

void WorkerPool::Remove(const std::string& id) {
  const auto removed = workers_.extract(id);
  if (removed && removed.mapped().channel != nullptr) removed.mapped().channel->Close();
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
}

void WorkerPool::ReleaseSlot(const std::string& id, int64_t bytes) {
  Capacity& used = workers_.at(id).used;
  --used.slots;
  used.bytes -= bytes;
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

WorkerPool::Offers WorkerPool::Connected() const {
  Offers connected;
  for (const auto& [id, entry] : workers_) {
    if (entry.channel == nullptr || entry.info.draining()) continue;
    connected.workers.push_back(&entry.info);
    connected.offers.push_back({{entry.info.slots(), entry.info.memory_bytes()}, entry.Free()});
  }
  return connected;
}

}  // namespace ballast::server
