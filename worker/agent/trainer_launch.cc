#include "worker/agent/trainer_launch.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "worker/trainer_socket.h"

namespace ballast::agent {

std::string DefaultTrainerPath() {
  return OwnExecutable().replace_filename("ballast-trainer").string();
}

absl::StatusOr<LaunchedTrainer> LaunchTrainer(Subprocess::Options options,
                                              const v1::TrainerCommand& command) {
  ABSL_ASSIGN_OR_RETURN(SocketPair control, OpenSocketPair());
  options.descriptors[kWorkerSocketFd] = control.child.get();
  LaunchedTrainer trainer;
  ABSL_ASSIGN_OR_RETURN(trainer.process, Subprocess::Start(options));
  // While this process holds the trainer's end, a send to a dead trainer could block for ever.
  control.child.Close();
  trainer.socket = std::make_unique<MessageSocket>(std::move(control.parent));
  trainer.socket->Send(command);
  return trainer;
}

}  // namespace ballast::agent
