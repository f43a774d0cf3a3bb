#include "formats/script/launcher.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace ballast::formats::script {
namespace {

using Names = std::initializer_list<std::string_view>;

bool IsOneOf(std::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

bool IsPython(std::string_view name) {
  return absl::ConsumePrefix(&name, "python") &&
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool IsLauncher(std::string_view name) {
  return IsOneOf(name, {"torchrun", "msrun", "deepspeed", "accelerate", "ft_launcher",
                        "torch.distributed.launch", "torch.distributed.run"});
}

bool IsWrapper(std::string_view name) {
  return IsOneOf(name, {"srun",   "mpirun", "mpiexec",     "sbatch",    "nohup",   "exec",
                        "env",    "time",   "timeout",     "stdbuf",    "numactl", "taskset",
                        "nice",   "setsid", "sudo",        "uv",        "conda",   "docker",
                        "podman", "enroot", "singularity", "apptainer", "nsys",    "msprof"});
}

bool IsProgram(const std::string& word) {
  const std::string name = ProgramName(word);
  if (word.starts_with('-') || absl::StrContains(word, '=')) return false;
  return IsPython(name) || IsLauncher(name) || IsShell(name) || IsWrapper(name) ||
         name.ends_with(".py") || name.ends_with(".sh");
}

// Reads the option at `at`, and moves past it.
void ReadOption(const Words& words, size_t& at, LauncherOptions& options) {
  const std::string& word = words[at++];
  const std::string bare = Bare(word);
  const size_t equals = bare.find('=');
  std::string name = absl::StrReplaceAll(bare.substr(0, equals), {{"_", "-"}});
  name.erase(0, name.find_first_not_of('-'));
  if (equals != std::string::npos) {
    options[name] = word.substr(word.find('=') + 1);
  } else if (name.size() > 1 && absl::ascii_isdigit(name[1])) {  // -N4
    options[name.substr(0, 1)] = name.substr(1);
  } else if (at < words.size() && !words[at].starts_with('-') &&
             !Bare(words[at]).ends_with(".py") &&
             !IsOneOf(name, {"m", "module", "standalone", "use-env", "no-python", "run-path",
                             "no-local-rank", "no-ssh", "force-multi", "multi-gpu"})) {
    options[name] = words[at++];
  } else {
    options[name] = FirstMarkAs(word, Unknown::kUnset);
  }
}

std::string Option(const LauncherOptions& options, Names names, const std::string& otherwise) {
  for (const std::string_view name : names) {
    if (const auto found = options.find(std::string(name)); found != options.end()) {
      return found->second;
    }
  }
  return otherwise;
}

Words SlurmTasks(LauncherOptions options, const LauncherOptions& batch,
                 const std::string& unknown) {
  if (options.contains("n") || options.contains("ntasks")) {
    return {Option(options, {"n", "ntasks"}, "")};
  }
  const std::string nodes = Option(options, {"N", "nodes"}, Option(batch, {"N", "nodes"}, ""));
  options.insert(batch.begin(), batch.end());
  if (options.contains("n") || options.contains("ntasks")) {
    return {Option(options, {"n", "ntasks"}, "")};
  }
  return {nodes.empty() ? unknown : nodes, Option(options, {"ntasks-per-node"}, "1")};
}

Words Counts(std::string_view launcher, const LauncherOptions& options,
             const std::string& unknown) {
  if (launcher == "msrun") return {Option(options, {"worker-num"}, "8")};
  if (launcher == "accelerate") return {Option(options, {"num-processes"}, unknown)};
  if (launcher == "deepspeed") {
    // host:0,1@other:0,1
    const std::string slots = Bare(Option(options, {"include", "i"}, ""));
    const auto hosts = std::ranges::count(slots, ':');
    if (hosts == std::ranges::count(slots, '@') + 1 && !IsOpaque(slots)) {
      return {absl::StrCat(hosts + std::ranges::count(slots, ','))};
    }
    return {Option(options, {"num-gpus"}, unknown),
            Option(options, {"num-nodes"}, options.contains("hostfile") ? unknown : "1")};
  }
  // An elastic job, MIN:MAX, starts once it has MIN nodes.
  const std::string nodes = Option(options, {"nnodes", "nnode"}, "1");
  return {Option(options, {"nproc-per-node", "nproc"}, "1"), nodes.substr(0, nodes.find(':'))};
}

}  // namespace

LauncherOptions ReadBatchOptions(std::string_view script) {
  LauncherOptions options;
  for (std::string_view line : absl::StrSplit(script, '\n')) {
    if (!absl::ConsumePrefix(&line, "#SBATCH")) continue;
    const Words words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    for (size_t at = 0; at < words.size();) ReadOption(words, at, options);
  }
  return options;
}

std::map<std::string, std::string> BatchVariables(const LauncherOptions& options) {
  const std::string nodes = Option(options, {"N", "nodes"}, "");
  const std::string per_node = Option(options, {"ntasks-per-node"}, "");
  std::string gpus = Option(options, {"gpus-per-node", "gres"}, "");
  gpus.erase(0, gpus.rfind(':') + 1);  // gpu:a100:8
  std::string tasks = Option(options, {"n", "ntasks"}, "");
  if (int a = 0, b = 0;
      tasks.empty() && absl::SimpleAtoi(nodes, &a) && absl::SimpleAtoi(per_node, &b)) {
    tasks = absl::StrCat(int64_t{a} * b);
  }
  std::map<std::string, std::string> variables = {
      {"SLURM_NNODES", nodes},
      {"SLURM_JOB_NUM_NODES", nodes},
      {"SLURM_NTASKS", tasks},
      {"SLURM_NPROCS", tasks},
      {"SLURM_NTASKS_PER_NODE", per_node},
      {"SLURM_GPUS_ON_NODE", gpus},
      {"SLURM_GPUS_PER_NODE", gpus},
      {"SLURM_JOB_NAME", Option(options, {"J", "job-name"}, "")}};
  std::erase_if(variables, [](const auto& entry) { return entry.second.empty(); });
  return variables;
}

std::string ProgramName(std::string_view word) {
  const std::string path = Bare(word);
  return path.substr(path.rfind('/') + 1);
}

bool IsShell(std::string_view name) { return IsOneOf(name, {"bash", "sh", "zsh", "dash"}); }

void Unwrap(Words& command, const LauncherOptions& batch, const std::string& unknown,
            Words& tasks) {
  auto start = command.begin();
  while (start != command.end() && IsWrapper(ProgramName(*start))) {
    const std::string name = ProgramName(*start);
    const auto inner = std::find_if(start + 1, command.end(), IsProgram);
    if (inner == command.end()) break;
    const Words own(start + 1, inner);
    LauncherOptions options;
    for (size_t at = 0; at < own.size();) {
      own[at].starts_with('-') ? ReadOption(own, at, options) : static_cast<void>(++at);
    }
    if (name == "srun") tasks = SlurmTasks(options, batch, unknown);
    if (name.starts_with("mpi")) tasks = {Option(options, {"np", "n"}, unknown)};
    start = inner;
  }
  command.erase(command.begin(), start);
}

std::optional<Launch> ReadLaunch(const Words& command, const Words& tasks,
                                 const std::string& unknown) {
  Launch launch{.counts = tasks, .is_distributed = !tasks.empty()};
  std::string name = ProgramName(command[0]);
  size_t at = 0;
  // An unknown command may be Python, or a launcher.
  const bool hidden = IsOpaque(name) && !name.ends_with(".py");
  if (IsPython(name) || hidden) {
    for (at = 1; at < command.size() && Bare(command[at]) != "-m"; ++at) {
      if (Bare(command[at]) == "-c") return std::nullopt;
      if (hidden ? Bare(command[at]).ends_with(".py")
                 : !command[at].starts_with('-') && !IsOneOf(command[at - 1], {"-W", "-X"})) {
        break;
      }
    }
    if (at < command.size() && Bare(command[at]) == "-m") ++at;
    if (at == command.size()) return std::nullopt;
    if (hidden) launch.counts = {name};
    name = ProgramName(command[at]);
  } else if (!IsLauncher(name) && !name.ends_with(".py")) {
    return std::nullopt;
  }
  if (IsLauncher(name)) {
    at += name == "accelerate" ? 2 : 1;
    LauncherOptions options;
    std::string loose;  // Unknown options may be the ones that set the world size.
    const auto file = std::ranges::find_if(
        command, [](const std::string& word) { return Bare(word).ends_with(".py"); });
    while (at < command.size()) {
      if (command[at].starts_with('-')) {
        ReadOption(command, at, options);
      } else if (file != command.end() && command.begin() + at < file && !options.contains("m") &&
                 !options.contains("module")) {
        if (IsOpaque(command[at])) loose = command[at];
        ++at;
      } else {
        break;
      }
    }
    if (at >= command.size()) return std::nullopt;
    launch.counts = loose.empty() ? Counts(name, options, unknown) : Words{loose};
    launch.is_distributed = true;
    // As in `torchrun --no-python python train.py`.
    if (IsPython(ProgramName(command[at])) && at + 1 < command.size()) ++at;
  }
  launch.program = ProgramName(command[at]);
  launch.words.assign(command.begin() + at + 1, command.end());
  return launch;
}

}  // namespace ballast::formats::script
