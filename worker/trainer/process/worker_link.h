#pragma once

#include <future>
#include <string_view>

#include "ballast/v1/trainer.pb.h"
#include "common/process/message_socket.h"
#include "worker/trainer/loop/report_sink.h"
#include "worker/trainer_socket.h"

namespace ballast::trainer {

// The trainer's end of the socket to the worker daemon that started it. The process ends when the
// worker goes away.
class WorkerLink final : public ReportSink {
 public:
  WorkerLink() : socket_(FileDescriptor(kWorkerSocketFd)) {}

  // What this process is to do: train one rank, run inference, check the kernels, or list the GPUs.
  // It is empty if the process was started by hand. Call it once, first.
  v1::TrainerCommand ReceiveTask();

  // Blocks until the worker passes on the address at which rank 0 listens.
  v1::Rendezvous AwaitRendezvous();

  void Send(const v1::TrainerReport& report) override;

  // Ends the process at once: after a failure, destructors could wait for ever on a lost peer.
  [[noreturn]] void Exit(v1::RankExit::Cause cause, std::string_view message);

 private:
  void Listen();

  MessageSocket socket_;
  std::promise<v1::Rendezvous> rendezvous_;
};

}  // namespace ballast::trainer
