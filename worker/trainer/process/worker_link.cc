#include "worker/trainer/process/worker_link.h"

#include <unistd.h>

#include <thread>
#include <utility>

#include "common/text.h"
#include "protocol/log_line.h"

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

void WorkerLink::SendEvent(const v1::Event& event) {
  v1::TrainerReport report;
  *report.mutable_event() = event;
  Send(report);
}

void WorkerLink::Log(std::string_view line) { SendEvent(LogEvent(line)); }

void WorkerLink::Exit(v1::RankExit::Cause cause, std::string_view message) {
  v1::TrainerReport report;
  report.mutable_exit()->set_cause(cause);
  report.mutable_exit()->set_message(Printable(Shortened(message, 2000)));
  Send(report);
  _exit(cause == v1::RankExit::CAUSE_FINISHED ? 0 : 1);
}

void WorkerLink::Listen() {
  bool met = false;  // The coordinator repeats the address after a broken stream.
  for (v1::TrainerCommand command; socket_.Receive(command);) {
    if (command.has_rendezvous() && !std::exchange(met, true)) {
      rendezvous_.set_value(command.rendezvous());
    }
  }
  _exit(1);
}

}  // namespace ballast::trainer
