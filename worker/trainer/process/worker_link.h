#pragma once

#include <future>
#include <string_view>

#include "ballast/v1/trainer.pb.h"
#include "common/process/message_socket.h"

namespace ballast::trainer {

// The trainer's end of the socket to its worker. The process ends when the worker goes away.
class WorkerLink {
 public:
  WorkerLink() : socket_(FileDescriptor(kWorkerSocketFd)) {}

  // An assignment or a query; neither if a person started this process. Call it once, first.
  v1::TrainerCommand ReceiveTask();

  v1::Rendezvous AwaitRendezvous();

  void Send(const v1::TrainerReport& report);
  void SendEvent(const v1::Event& event);
  void Log(std::string_view line);

  // Ends the process at once: after a failure, destructors could wait for ever on a lost peer.
  [[noreturn]] void Exit(v1::RankExit::Cause cause, std::string_view message);

 private:
  void Listen();

  MessageSocket socket_;
  std::promise<v1::Rendezvous> rendezvous_;
};

}  // namespace ballast::trainer
