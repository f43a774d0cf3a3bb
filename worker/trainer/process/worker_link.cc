#include "worker/trainer/process/worker_link.h"

#include <unistd.h>

#include <thread>
#include <utility>

#include "common/text.h"

namespace ballast::trainer {

v1::TrainerCommand WorkerLink::ReceiveTask() {
  v1::TrainerCommand command;
  if (!socket_.Receive(command)) return {};
  std::thread([this] { Listen(); }).detach();
  return command;
}

v1::Rendezvous WorkerLink::AwaitRendezvous() { return rendezvous_.get_future().get(); }

void WorkerLink::Send(const v1::TrainerReport& report) {
  if (!socket_.Send(report)) _exit(1);
}

void WorkerLink::Exit(v1::RankExit::Cause cause, std::string_view message) {
  v1::TrainerReport report;
  report.mutable_exit()->set_cause(cause);
  report.mutable_exit()->set_message(Printable(Shortened(message, 2000)));
  Send(report);
  _exit(cause == v1::RankExit::CAUSE_FINISHED ? 0 : 1);
}

void WorkerLink::Listen() {
  bool received = false;  // The coordinator repeats the address after a broken stream.
  for (v1::TrainerCommand command; socket_.Receive(command);) {
    if (command.has_rendezvous() && !std::exchange(received, true)) {
      rendezvous_.set_value(command.rendezvous());
    }
  }
  _exit(1);
}

}  // namespace ballast::trainer
