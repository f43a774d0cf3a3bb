#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/trainer.pb.h"
#include "common/process/message_socket.h"
#include "common/process/subprocess.h"

namespace ballast::agent {

// The path of the trainer program that is installed beside this program.
std::string DefaultTrainerPath();

struct LaunchedTrainer {
  std::unique_ptr<Subprocess> process;
  std::unique_ptr<MessageSocket> socket;  // The trainer's reports arrive on it.
};

// Starts a trainer with a socket at `kWorkerSocketFd`, and sends it its first command. A trainer
// that dies before it reads the command is no error here: its socket then yields no report.
absl::StatusOr<LaunchedTrainer> LaunchTrainer(Subprocess::Options options,
                                              const v1::TrainerCommand& command);

}  // namespace ballast::agent
