#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxLaunches = 1000;
constexpr size_t kMaxWords = 20'000;

// These set-up commands are assumed to succeed, since otherwise the script would start no job.
bool IsSetUp(std::string_view name) {
  constexpr std::array kNames = {"mkdir",  "touch", "cp",     "mv",    "rm",    "ln",
                                 "chmod",  "sleep", "wait",   "trap",  "shopt", "umask",
                                 "ulimit", "alias", "module", "conda", "sync"};
  return std::ranges::count(kNames, name) > 0;
}

}  // namespace

void Shell::RunSimple(const Node& node) {
  const std::string_view first = node.words.empty() ? "" : Literal(node.words[0]);
  const Words command = Fields(node.words);
  if (command.empty()) {
    if (node.words.empty() && node.assignments.empty())
      Set(">", Scalar(">") + substitution_);  // $(<file)
    const auto has_command = [](const Assignment& assignment) {
      return !assignment.is_array &&
             std::ranges::count(assignment.values[0], WordPart::kCommand, &WordPart::kind) > 0;
    };
    for (const Assignment& assignment : node.assignments) Assign(assignment);
    if (std::ranges::none_of(node.assignments, has_command)) SetStatus("0");
    return;
  }
  if (first == "export" || first == "local" || first == "declare" || first == "readonly" ||
      first == "typeset") {
    return Declare(command, node.assignments);
  }
  std::optional<std::string> input;
  if (node.input) input = Text(*node.input);
  std::map<std::string, Variable> hidden;
  for (const Assignment& assignment : node.assignments) {
    Spend(std::ssize(Scalar(assignment.name)) +
          32 * std::ssize(state_.variables[assignment.name].values));
    hidden.emplace(assignment.name, state_.variables[assignment.name]);
    Assign(assignment);
    state_.variables[assignment.name].exported = true;
  }
  if (node.redirects_output) hidden.emplace(">", Variable{.values = {Scalar(">")}});
  if (!over_budget_) RunCommand(command, input);
  for (auto& [name, variable] : hidden) state_.variables[name] = std::move(variable);
}

void Shell::RunCommand(Words command, const std::optional<std::string>& input) {
  const std::string name = Bare(command[0]);
  Words arguments(command.begin() + 1, command.end());
  if (const auto function = functions_.find(name); function != functions_.end()) {
    return Call(Function(function->second), arguments);
  }
  if (RunFlowBuiltin(name, arguments) || RunVariableBuiltin(name, arguments, input)) return;
  std::optional<std::string> output = OutputOf(name, arguments);
  if (name == "cat" && arguments.empty()) output = input;
  if (!output) return RunProgram(std::move(command));
  if (!substitution_.empty()) {
    Set(">", Scalar(">") + *output);
  } else if (const std::string text = KnownPart(*output); text.size() > 1) {
    last_message_ = text.substr(0, text.find('\n'));
  }
  SetStatus("0");
}

void Shell::RunProgram(Words command) {
  const std::string name = ProgramName(command[0]);
  if (name.starts_with("--")) {
    Warn(absl::StrCat(Quoted(KnownPart(name)),
                      " starts a command of its own, so it does not reach the job. End the line "
                      "before it with a backslash, and nothing after that."));
  }
  if (command.size() > kMaxWords) {
    return Stop(
        absl::StrCat("This command has more than ", Plural(kMaxWords, "word"), ". Shorten it."));
  }
  const Words outer_tasks = tasks_;
  const std::string unknown = Opaque("how many devices or tasks the machines give it");
  Unwrap(command, batch_, unknown, tasks_);
  const std::string program = ProgramName(command[0]);
  if (IsShell(program) || program.ends_with(".sh")) {
    RunChildShell(command, /*is_queued=*/name == "sbatch");
  } else if (std::optional<Launch> launch = ReadLaunch(command, tasks_, unknown)) {
    launch->origin = Origin();
    launch->folder = Bare(Scalar("PWD"));
    launch->condition = condition_;
    if (outcome_.launches.size() < kMaxLaunches) outcome_.launches.push_back(*std::move(launch));
  }
  tasks_ = outer_tasks;
  if (!substitution_.empty()) Set(">", Scalar(">") + substitution_);
  SetStatus(IsSetUp(name) ? "0" : Opaque(absl::StrCat("the result of ", Quoted(KnownPart(name)))));
}

void Shell::RunChildShell(const Words& command, bool is_queued) {
  size_t at = IsShell(ProgramName(command[0])) ? 1 : 0;
  bool has_text = false;
  for (; at < command.size() && command[at].starts_with('-'); ++at) {
    has_text |= !command[at].starts_with("--") && absl::StrContains(command[at], 'c');
  }
  if (at == command.size()) return;
  const std::string outer = std::exchange(substitution_, "");
  InSubshell([&] {
    std::erase_if(state_.variables, [](const auto& entry) {
      return !entry.second.exported && NameLength(entry.first) > 0;
    });
    const size_t first_argument = std::min(at + (has_text ? 2 : 1), command.size());
    SetArray("@", {command.begin() + first_argument, command.end()});
    if (has_text) return RunText(command[at], line_);
    const std::optional<fs::path> script = FindFile(command[at]);
    // A job may queue itself again, for when its time is up. That later job is not this one.
    if (std::error_code ignored;
        is_queued && script && fs::equivalent(*script, input_.folder / Bare(Scalar("0")), ignored))
      return;
    Set("0", script.value_or("").string());
    Source(command[at]);
  });
  substitution_ = outer;
}

void Shell::Source(const std::string& file) {
  const DepthGuard level(*this);
  const std::optional<fs::path> path = FindFile(file);
  absl::StatusOr<std::string> text;
  if (path) text = ReadTextFile(*path, kMaxScriptBytes);
  SetStatus("0");
  if (!text.ok() || absl::StrContains(*text, '\0')) {
    if (path) Spend(kMaxScriptBytes);
    if (outcome_.missed_file.empty())
      outcome_.missed_file = Origin() + " reads " + Quoted(KnownPart(file));
    return;
  }
  const size_t first_early_exit = early_exits_.size();
  const std::string outer_source = Scalar("BASH_SOURCE");
  const std::string outer_file = std::exchange(file_, path->string());
  const int outer_line = line_;
  Set("BASH_SOURCE", file_);
  RunText(*text, 1);
  Rejoin(State::kReturn, first_early_exit);
  if (state_.flow == State::kExit) return;
  Set("BASH_SOURCE", outer_source);
  file_ = outer_file;
  line_ = outer_line;
}

// Scripts are written to be started from their project's top folder, which is above their own.
std::optional<fs::path> Shell::FindFile(const std::string& file) {
  if (!input_.reads_other_files || IsOpaque(file) || !Spend(10'000)) return std::nullopt;
  const fs::path name = Bare(file);
  std::error_code ignored;
  std::string here = Absolute(name.string());
  if (!IsOpaque(here) && fs::is_regular_file(here, ignored)) return here;
  for (fs::path folder = folder_.lexically_normal(); folder.has_relative_path();
       folder = folder.parent_path()) {
    if (fs::is_regular_file(folder / name, ignored)) return (folder / name).lexically_normal();
  }
  return std::nullopt;
}

std::string Shell::Absolute(const std::string& path) {
  const std::string whole = Bare(path.starts_with('/') ? path : Scalar("PWD") + "/" + path);
  if (IsOpaque(whole)) return FirstMarkAs(whole, Unknown::kOpaque);
  if (!Spend(32 * std::ssize(whole))) return "/";
  std::string normal = fs::path(whole).lexically_normal().string();
  if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

}  // namespace ballast::formats::script
