#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/script/launch_script.h"
#include "formats/script/launcher.h"
#include "formats/script/state.h"
#include "formats/script/syntax.h"
#include "formats/script/unknowns.h"

namespace ballast::formats::script {

// What a script would have done.
struct ShellOutcome {
  std::vector<Launch> launches;
  Unknowns unknowns;
  std::vector<std::string> warnings;
  // Why it was not followed to its end, if it was not.
  std::string stop;
  // The first file that it sources and that could not be read.
  std::string missed_file;
};

// Works out what bash would do, on text alone: it starts no process and writes no file. Where a
// condition cannot be known it follows both branches, and keeps what they agree on.
class Shell {
 public:
  Shell(const std::filesystem::path& path, const ScriptInput& input);

  ShellOutcome Follow(std::string_view text) &&;

 private:
  // An exit status is "0", "1", or text with an opaque mark if it is unknown.
  using Status = std::string;
  using Action = std::function<void()>;

  struct Function {
    const Node* body;
    std::string file;
  };

  struct Expansion {
    Words values;
    bool are_fields = false;  // The values are already split, as those of ${x:-a "b c"} are.
  };

  // The state of a branch that ran break, continue or return, kept until control flow rejoins it.
  struct EarlyExit {
    State state;
    Unknown cause;
  };

  // Adds one to the depth of evaluation for as long as it lives.
  class DepthGuard {
   public:
    explicit DepthGuard(Shell& shell);
    ~DepthGuard() { --shell_.depth_; }

   private:
    Shell& shell_;
  };

  // shell.cc
  std::string Origin() const;
  std::string Opaque(std::string_view what);
  void Warn(std::string_view message);
  void Stop(std::string_view message);
  bool Spend(int64_t bytes);
  bool Running() const { return state_.flow == State::kNext && !over_budget_; }
  Status LastStatus() { return Scalar("?"); }
  void SetStatus(const Status& status) { Set("?", status); }
  void RunText(std::string_view text, int first_line);
  void Run(const Node& node);
  void Branch(const Status& status, const Action& on_success, const Action& on_failure);
  void Rejoin(State::Flow flow, size_t first_early_exit);
  void InSubshell(const Action& action);
  void RunIf(std::span<const Node> clauses);
  void RunCase(const std::string& subject, std::span<const Node> arms);
  void RunFor(const Node& node);
  void RunWhile(const Node& node);
  void RunIteration(const Node& body);
  void Call(const Function& function, const Words& arguments);

  // variables.cc
  const Variable* Find(const std::string& name) const;
  std::string Scalar(const std::string& name);
  std::string Unset(const std::string& name);
  std::string Bounded(std::string text);
  void Set(const std::string& name, std::string value);
  void SetArray(const std::string& name, Words values);
  std::optional<std::string> Element(const std::string& name, const std::string& index);
  void SetElement(const std::string& name, const std::string& index, const std::string& value);
  void Assign(const Assignment& assignment);
  std::string Arithmetic(const std::string& expression);

  // expansion.cc
  Words Fields(std::span<const Word> words);
  void AppendFields(const Word& word, Words& fields);
  std::string Text(const Word& word);
  std::string Pattern(const Word& word, std::string_view special = "*?[]\\");
  Expansion Expand(const WordPart& part, bool splits);
  std::string Substitute(const WordPart& part);

  // parameters.cc
  std::optional<Words> Lookup(const WordPart& part);
  Expansion Parameter(const WordPart& part, bool splits);
  Expansion Default(const WordPart& part, std::optional<Words> values, bool splits);
  Words SubstringOrSubarray(const WordPart& part, Words values);
  std::string Edit(const WordPart& part, const std::string& value);
  bool Matches(const std::string& pattern, const std::string& text);

  // conditions.cc
  Status Test(std::span<const std::string> words, bool extended);
  Status TestOne(const std::string& sign, const std::string& operand);
  Status TestTwo(const std::string& left, const std::string& sign, const std::string& right,
                 bool extended);
  Status TestRegex(const std::string& text, const std::string& expression);
  Status TestExtended(const Node& node);

  // commands.cc
  void RunSimple(const Node& node);
  void RunCommand(Words command, const std::optional<std::string>& input);
  void RunProgram(Words command);
  void RunChildShell(const Words& command, bool is_queued);
  void Source(const std::string& file);
  std::optional<std::filesystem::path> FindFile(const std::string& file);
  std::string Absolute(const std::string& path);

  // builtins.cc
  void Declare(const Words& command, std::span<const Assignment> assignments);
  bool RunFlowBuiltin(const std::string& name, const Words& arguments);
  bool RunVariableBuiltin(const std::string& name, const Words& arguments,
                          const std::optional<std::string>& input);
  void Read(const Words& arguments, const std::optional<std::string>& input);
  std::optional<std::string> OutputOf(const std::string& name, const Words& arguments);

  const ScriptInput& input_;
  const std::filesystem::path folder_;  // The folder that holds the script.
  ShellOutcome outcome_;
  State state_;
  std::vector<EarlyExit> early_exits_;
  std::map<std::string, Function> functions_;
  // For each running function, the variables that its locals shadow.
  std::vector<std::map<std::string, Variable>> shadowed_;
  std::list<Syntax> syntaxes_;  // `functions_` points into these syntax trees.
  LauncherOptions batch_;
  Words tasks_;               // The task counts of the enclosing srun or mpirun.
  std::string condition_;     // The innermost enclosing condition whose value is unknown.
  std::string substitution_;  // The mark for the output of the running $( ), if any.
  std::string last_message_;
  std::string file_;
  int line_ = 1;
  int depth_ = 0;
  int loops_ = 0;
  int64_t spent_bytes_ = 0;
  bool over_budget_ = false;
};

}  // namespace ballast::formats::script
