#pragma once

#include <vector>

#include "cli/parsing/command.h"

// The subcommands of `ballast`. Each is defined in the file of its name, and the two daemons in
// daemons.cc.
namespace ballast::cli {

Command RunCommand();
Command ValidateCommand();
Command PlanCommand();
Command CoordinatorCommand();
Command WorkerCommand();
Command SubmitCommand();
Command JobsCommand();
Command StatusCommand();
Command WatchCommand();
Command LogsCommand();
Command CancelCommand();
Command ResumeCommand();
Command CompareCommand();
Command SamplesCommand();
Command WorkersCommand();
Command UsersCommand();
Command InspectCommand();
Command ConvertCommand();
Command TokenizeCommand();
Command PreprocessCommand();
Command ExportCommand();
Command ScoreCommand();
Command GenerateCommand();
Command BalanceCommand();
Command SelftestCommand();
Command FlagsCommand();

// All commands, in the order in which `ballast --help` lists them.
inline std::vector<Command> AllCommands() {
  return {RunCommand(),      ValidateCommand(), PlanCommand(),     CoordinatorCommand(),
          WorkerCommand(),   SubmitCommand(),   JobsCommand(),     StatusCommand(),
          WatchCommand(),    LogsCommand(),     CancelCommand(),   ResumeCommand(),
          CompareCommand(),  SamplesCommand(),  WorkersCommand(),  UsersCommand(),
          InspectCommand(),  ConvertCommand(),  TokenizeCommand(), PreprocessCommand(),
          ExportCommand(),   ScoreCommand(),    GenerateCommand(), BalanceCommand(),
          SelftestCommand(), FlagsCommand()};
}

}  // namespace ballast::cli
