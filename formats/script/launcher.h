#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/script/unknowns.h"

// Knows the programs that start a Python program on many ranks.
namespace ballast::formats::script {

// A launcher's options, without their dashes and with - for _.
using LauncherOptions = std::map<std::string, std::string>;

struct Launch {
  std::string program;
  Words words;   // The program's arguments.
  Words counts;  // Their product is the world size.
  bool is_distributed = false;
  std::string origin;  // The file and line of the command.
  std::string folder;  // The working folder.
  // The unknown condition on which the launch depends, as text with a mark. It is empty if the
  // launch is sure to be reached.
  std::string condition;
};

// The options on the script's #SBATCH lines.
LauncherOptions ReadBatchOptions(std::string_view script);

// The SLURM_* variables that a job with those options gets.
std::map<std::string, std::string> BatchVariables(const LauncherOptions& options);

// The last part of a command's path.
std::string ProgramName(std::string_view word);

bool IsShell(std::string_view name);

// Removes what only wraps the command, such as `nohup` or `srun -N 2`. If the wrapper starts
// several copies, `tasks` becomes the factors whose product is their number. `unknown` stands for
// a factor that the script does not give.
void Unwrap(Words& command, const LauncherOptions& batch, const std::string& unknown, Words& tasks);

// Returns nothing if the command starts no Python program.
std::optional<Launch> ReadLaunch(const Words& command, const Words& tasks,
                                 const std::string& unknown);

}  // namespace ballast::formats::script
