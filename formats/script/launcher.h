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
  Words words;   // The program's own.
  Words counts;  // Their product is the world size.
  bool is_distributed = false;
  std::string origin;
  std::string folder;     // The working folder.
  std::string condition;  // Names its branch, with a mark; empty if it is sure to be reached.
};

// The options on the script's #SBATCH lines.
LauncherOptions ReadBatchOptions(std::string_view script);

// The SLURM_* variables that a job with those options gets.
std::map<std::string, std::string> BatchVariables(const LauncherOptions& options);

// The last part of a command's path.
std::string ProgramName(std::string_view word);

bool IsShell(std::string_view name);

// Removes what only wraps the command, such as `nohup` or `srun -N 2`. If that starts the command
// several times, the factors of their number replace `tasks`; `unknown` stands for one that the
// script does not give.
void Unwrap(Words& command, const LauncherOptions& batch, const std::string& unknown, Words& tasks);

// None if the command starts no Python program.
std::optional<Launch> ReadLaunch(const Words& command, const Words& tasks,
                                 const std::string& unknown);

}  // namespace ballast::formats::script
