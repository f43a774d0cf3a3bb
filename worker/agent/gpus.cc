#include "worker/agent/gpus.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/process/message_socket.h"
#include "common/process/subprocess.h"
#include "common/text.h"
#include "protocol/device.h"

namespace ballast::agent {
namespace {

void LimitReads(const FileDescriptor& socket, absl::Duration patience) {
  const timeval limit = absl::ToTimeval(patience);
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

// Such as the loader's complaint about a library.
std::string LastWords(const FileDescriptor& output) {
  std::string last;
  ReadLines(output.get(), [&last](std::string_view line) {
    if (!line.empty()) last = line;
    return true;
  });
  return last.empty() ? "" : absl::StrCat(" It printed: ", Printable(Shortened(last, 300)));
}

absl::StatusOr<v1::Gpus> Ask(const std::vector<std::string>& command, absl::Duration patience) {
  ABSL_ASSIGN_OR_RETURN(SocketPair control, OpenSocketPair());
  ABSL_ASSIGN_OR_RETURN(SocketPair output, OpenSocketPair());
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Subprocess> trainer,
      Subprocess::Start({.argv = command,
                         .descriptors = {{STDOUT_FILENO, output.child.get()},
                                         {STDERR_FILENO, output.child.get()},
                                         {kWorkerSocketFd, control.child.get()}}}));
  control.child.Close();
  output.child.Close();
  const absl::Time deadline = absl::Now() + patience;
  LimitReads(control.parent, patience);
  LimitReads(output.parent, absl::Seconds(1));
  MessageSocket socket(std::move(control.parent));
  v1::TrainerCommand question;
  question.set_list_gpus(true);
  socket.Send(question);
  for (v1::TrainerReport report; absl::Now() < deadline && socket.Receive(report);) {
    if (report.has_gpus()) return report.gpus();
    if (report.has_exit()) {
      return absl::UnavailableError(
          absl::StrCat("The trainer could not list the GPUs: ", report.exit().message()));
    }
  }
  // The system rounds a socket's time limit, and may end it a tick early.
  if (absl::Now() + patience / 10 < deadline) {
    trainer->Signal(SIGKILL);
    const std::string how = trainer->Wait();
    return absl::UnavailableError(
        absl::StrFormat("The trainer %s before it listed the GPUs. Check that it is this "
                        "version's, and runs here.%s",
                        how, LastWords(output.parent)));
  }
  // A process that hangs in the driver may outlast a SIGKILL, so another thread waits for it.
  std::thread([doomed = std::move(trainer)] {}).detach();
  return absl::DeadlineExceededError(absl::StrFormat(
      "The trainer did not list the GPUs within %g s. Check the driver with nvidia-smi.",
      absl::ToDoubleSeconds(patience)));
}

}  // namespace

v1::Gpus AskForGpus(const std::vector<std::string>& trainer_command, absl::Duration patience) {
  const absl::StatusOr<v1::Gpus> answer = Ask(trainer_command, patience);
  if (answer.ok()) return *answer;
  v1::Gpus none;
  none.set_why_none(answer.status().message());
  return none;
}

const v1::Gpus::Gpu& SmallestGpu(const v1::Gpus& gpus, int count) {
  return *std::ranges::min_element(gpus.gpus().begin(), gpus.gpus().begin() + count, {},
                                   &v1::Gpus::Gpu::memory_bytes);
}

absl::StatusOr<Slots> ChooseSlots(const v1::WorkerSettings& settings, bool has_driver,
                                  const std::function<v1::Gpus()>& ask) {
  const bool demanded = settings.device() == kCudaDevice;
  if (!demanded && (settings.has_device() || !has_driver)) return Slots{settings.slots()};
  const v1::Gpus gpus = ask();
  const int found = gpus.gpus_size();
  const int slots = settings.has_slots() ? settings.slots() : std::max(1, found);
  if (slots <= found) return Slots{slots, SmallestGpu(gpus, slots)};
  const std::string why = found == 0
                              ? gpus.why_none()
                              : absl::StrFormat(
                                    "Each slot needs a GPU of its own, and --slots is %d for %s. "
                                    "Lower it, or leave it out.",
                                    slots, Plural(found, "GPU"));
  if (!demanded) return Slots{.count = slots, .why_no_gpus = why};
  return absl::InvalidArgumentError(absl::StrCat("--device cuda cannot be met. ", why));
}

}  // namespace ballast::agent
