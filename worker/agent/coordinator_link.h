#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "ballast/v1/worker_link.grpc.pb.h"
#include "protocol/channel/channel.h"
#include "worker/agent/rank_key.h"

namespace ballast::agent {

// A worker's gRPC stream to its coordinator. It reconnects for as long as it lives, and keeps each
// report until it is acknowledged, so training never waits for the coordinator. Thread-safe.
class CoordinatorLink {
 public:
  using Handler = std::function<void(const v1::CoordinatorMessage&)>;

  CoordinatorLink(const Address& coordinator, const Credentials& credentials);
  ~CoordinatorLink() { Stop(); }

  // `handle` runs on the link's thread, one message at a time.
  void Start(v1::Worker self, Handler handle);
  // Sends the queued messages and a goodbye, for up to a second. No handler runs afterwards.
  void Stop();

  bool connected();

  void Report(const v1::RankId& id, v1::TrainerReport body);
  // Records a rank's current phase, which the next heartbeat carries.
  void NotePhase(const v1::RankId& id, std::string_view phase);
  // Tells the coordinator to place no more ranks on this worker.
  void AnnounceDraining();
  // Unlike a report, a reply is dropped if the stream breaks. The coordinator then asks again.
  void Reply(v1::FactsReply facts);

 private:
  using Stream = grpc::ClientReaderWriter<v1::WorkerMessage, v1::CoordinatorMessage>;

  void QueueHeartbeat();
  void Run();
  grpc::Status RunStream();
  void WriteUntilClosed(Stream& stream);
  void Receive(const v1::CoordinatorMessage& message);

  const std::string address_;
  const CoordinatorChannel channel_;
  const std::unique_ptr<v1::WorkerLink::Stub> stub_;
  v1::Worker self_;
  Handler handle_;

  absl::Mutex mutex_;  // It guards the members below, except the thread.
  // The ranks that have started and whose exit the coordinator has not yet acknowledged.
  std::map<RankKey, v1::Heartbeat::Rank> ranks_;
  std::deque<v1::RankReport> unacknowledged_;
  int64_t last_sequence_ = 0;
  std::deque<v1::WorkerMessage> outgoing_;  // These wait to be written to the current stream.
  grpc::ClientContext* context_ = nullptr;  // It is null while there is no stream.
  bool welcomed_ = false;
  bool stopping_ = false;
  absl::Duration heartbeat_ = absl::Seconds(1);
  absl::Time last_heartbeat_;
  std::thread thread_;
};

}  // namespace ballast::agent
