// A fake trainer that trains nothing. It reports two GPUs, or none if STAND_IN_WHY_NONE gives a
// reason. Each rank prints its assignment to the job's log, and then waits for as long as the file
// that STAND_IN_HOLD names exists.
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "ballast/v1/trainer.pb.h"
#include "common/process/message_socket.h"
#include "worker/trainer_socket.h"

namespace ballast {
namespace {

constexpr int64_t kGibibyte = int64_t{1} << 30;

void ListGpus(MessageSocket& worker) {
  v1::TrainerReport report;
  if (const char* why = std::getenv("STAND_IN_WHY_NONE")) {
    report.mutable_gpus()->set_why_none(why);
  } else {
    for (const int size : {24, 16}) {
      v1::Gpus::Gpu& gpu = *report.mutable_gpus()->add_gpus();
      gpu.set_name(absl::StrFormat("Stand-in %d", size));
      gpu.set_memory_bytes(size * kGibibyte);
    }
  }
  worker.Send(report);
}

void RunRank(const v1::Assignment& assignment, MessageSocket& worker) {
  v1::TrainerReport report;
  v1::RankMemory memory;
  if (assignment.device() == "cuda") memory.set_peak_gpu_bytes(3 * kGibibyte);
  *report.mutable_load()->mutable_memory() = memory;
  worker.Send(report);
  std::cout << absl::StrFormat("assigned attempt=%d rank=%d device=%s gpu=%d\n",
                               assignment.id().attempt(), assignment.id().rank(),
                               assignment.device(), assignment.gpu())
            << std::flush;
  const char* hold = std::getenv("STAND_IN_HOLD");
  while (hold != nullptr && access(hold, F_OK) == 0) absl::SleepFor(absl::Milliseconds(10));
  if (assignment.id().rank() != 0) return;
  *report.mutable_event()->mutable_summary()->add_ranks() = memory;
  worker.Send(report);
}

}  // namespace
}  // namespace ballast

int main() {
  ballast::MessageSocket worker{ballast::FileDescriptor(ballast::kWorkerSocketFd)};
  ballast::v1::TrainerCommand command;
  if (!worker.Receive(command)) return 2;
  command.list_gpus() ? ballast::ListGpus(worker) : ballast::RunRank(command.assignment(), worker);
  ballast::v1::TrainerReport report;
  report.mutable_exit()->set_cause(ballast::v1::RankExit::CAUSE_FINISHED);
  worker.Send(report);
}
