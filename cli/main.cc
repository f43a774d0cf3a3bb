#include <algorithm>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/parsing/command.h"
#include "cli/parsing/command_line.h"
#include "cli/parsing/help.h"
#include "common/service/credentials.h"
#include "common/text.h"
#include "common/version.h"
#include "worker/agent/preflight_checks.h"

namespace ballast::cli {
namespace {

bool IsHelp(const std::string& word) { return word == "--help" || word == "-h"; }

void PrintHelp(std::string_view help) { PrintLine(absl::StripTrailingAsciiWhitespace(help)); }

absl::Status UnknownCommand(const std::string& name, std::span<const Command> commands) {
  std::vector<std::string> names;
  for (const Command& command : commands) names.emplace_back(command.name);
  const std::optional<std::string> nearest = Nearest(name, names);
  return absl::InvalidArgumentError(
      absl::StrCat(Quoted(name), " is not a command. ",
                   nearest ? "Did you mean `" + *nearest + "`?" : "`ballast --help` lists them."));
}

absl::StatusOr<ExitStatus> Dispatch(std::span<const std::string> words) {
  const std::vector<Command> commands = AllCommands();
  if (words.size() == 2 && words.front() == "help" && !IsHelp(words.back()))
    return Dispatch(std::vector<std::string>{words.back(), "--help"});
  if (words.empty() || IsHelp(words.front()) || words.front() == "help") {
    PrintHelp(ProgramHelp(commands));
    return words.empty() ? kRefused : kDone;
  }
  if (words.front() == "--version") {
    PrintLine(absl::StrCat("ballast ", Version()));
    return kDone;
  }
  const auto command = std::ranges::find(commands, words.front(), &Command::name);
  if (command == commands.end()) return UnknownCommand(words.front(), commands);
  if (std::any_of(words.begin(), std::ranges::find(words, "--"), IsHelp)) {
    PrintHelp(CommandHelp(*command));
    return kDone;
  }
  ABSL_ASSIGN_OR_RETURN(const Invocation invocation, ReadCommandLine(*command, words.subspan(1)));
  return command->run(invocation);
}

ExitStatus ExitStatusOf(const absl::Status& error) {
  const bool refused = absl::IsInvalidArgument(error) || absl::IsNotFound(error) ||
                       absl::IsOutOfRange(error) || absl::IsAlreadyExists(error);
  return refused ? kRefused : kFailed;
}

}  // namespace
}  // namespace ballast::cli

int main(int argc, char** argv) {
  namespace cli = ballast::cli;
  ballast::KeepOpenSslUntilTheEnd();
  // gRPC logs through Abseil, in a format of its own. That log is silenced, because the errors that
  // matter are also returned as statuses.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  if (argc == 2 && std::string_view(argv[1]) == ballast::agent::kCheckCommand)
    return ballast::agent::ServePreflightCheck();
  const absl::StatusOr<cli::ExitStatus> result =
      cli::Dispatch(std::vector<std::string>(argv + 1, argv + argc));
  if (result.ok()) return *result;
  cli::PrintErrorLine(absl::StrCat("error: ", result.status().message()));
  return cli::ExitStatusOf(result.status());
}
