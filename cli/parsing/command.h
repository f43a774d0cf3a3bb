#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/settings.pb.h"
#include "common/flags.h"

namespace ballast::cli {

enum ExitStatus : int { kDone = 0, kFailed = 1, kRefused = 2 };

// A command line, read.
struct Invocation {
  std::vector<std::string> operands;
  std::vector<std::string> script_arguments;  // The words after `--`.
  std::vector<Setting> job_flags;             // All that are not the command's own options.
  std::map<const google::protobuf::Descriptor*, std::unique_ptr<google::protobuf::Message>> options;

  // One of the command's option messages.
  template <typename Settings>
  const Settings& Get() const {
    return static_cast<const Settings&>(*options.at(Settings::descriptor()));
  }

  bool json() const { return Get<v1::OutputSettings>().json(); }
};

enum class Operand { kNone, kJobId, kJobIdAndFlags, kJob, kPath };

// How help and errors speak of a command's path.
struct PathOperand {
  std::string_view name;     // "LOADS.csv"
  std::string_view meaning;  // Completes "LOADS.csv is ...".
};

struct Command {
  std::string_view name;
  std::string_view summary;
  Operand operand = Operand::kNone;
  PathOperand path;  // For `Operand::kPath`.
  // Messages whose flags are this command's options. `OutputSettings` is every command's.
  std::vector<const google::protobuf::Descriptor*> options;
  absl::StatusOr<ExitStatus> (*run)(const Invocation&) = nullptr;
};

Command RunCommand();
Command ValidateCommand();
Command CoordinatorCommand();
Command WorkerCommand();
Command SubmitCommand();
Command JobsCommand();
Command StatusCommand();
Command WatchCommand();
Command LogsCommand();
Command CancelCommand();
Command ResumeCommand();
Command InspectCommand();
Command WorkersCommand();
Command BalanceCommand();
Command ConvertCommand();
Command TokenizeCommand();
Command PreprocessCommand();
Command ExportCommand();
Command ScoreCommand();
Command GenerateCommand();
Command FlagsCommand();

}  // namespace ballast::cli
