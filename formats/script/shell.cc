#include "formats/script/shell.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::formats::script {
namespace {

// Work is counted in bytes handled. A real script needs a few hundred kilobytes.
constexpr int64_t kMaxSpentBytes = 64 << 20;
constexpr int64_t kStepBytes = 256;
constexpr int kMaxEvaluationDepth = 200;
constexpr int kMaxRounds = 10'000;
constexpr size_t kMaxWarnings = 20;

bool HasWildcard(const Word& word) {
  return std::ranges::any_of(word, [](const WordPart& part) {
    return part.kind == WordPart::kText && !part.quoted && absl::StrContains(part.text, '*');
  });
}

}  // namespace

Shell::DepthGuard::DepthGuard(Shell& shell) : shell_(shell) {
  shell_.Spend(kStepBytes);
  if (++shell_.depth_ <= kMaxEvaluationDepth) return;
  shell_.Stop("Functions or sourced files call each other without end here. Remove the cycle.");
  shell_.over_budget_ = true;
}

Shell::Shell(const std::filesystem::path& path, const ScriptInput& input)
    : input_(input), folder_((input.folder / path).parent_path()), file_(path.string()) {}

ShellOutcome Shell::Follow(std::string_view text) && {
  batch_ = ReadBatchOptions(text);
  std::map<std::string, std::string> environment = input_.environment;
  environment.merge(BatchVariables(batch_));
  environment["PWD"] = input_.folder.string();
  for (const auto& [name, value] : environment) {
    state_.variables[name] = {.values = {value}, .exported = true};
  }
  Set("0", (folder_ / std::filesystem::path(file_).filename()).lexically_normal().string());
  Set("BASH_SOURCE", Scalar("0"));
  SetArray("@", input_.arguments);
  SetStatus("0");
  RunText(text, 1);
  if (state_.flow == State::kExit) {
    Stop(absl::StrCat("The script exits here before it trains",
                      last_message_.empty() ? "" : ", saying " + Quoted(last_message_),
                      ". Give it its arguments after `--`, and its variables with --env."));
  }
  return std::move(outcome_);
}

std::string Shell::Origin() const { return absl::StrCat(Printable(file_), ":", line_); }

std::string Shell::Opaque(std::string_view what) {
  return outcome_.unknowns.Mark({.origin = Origin(), .what = std::string(what)});
}

void Shell::Warn(std::string_view message) {
  std::string warning = absl::StrCat(Origin(), ": ", message);
  if (outcome_.warnings.size() >= kMaxWarnings) return;
  if (std::ranges::count(outcome_.warnings, warning) == 0) {
    outcome_.warnings.push_back(std::move(warning));
  }
}

void Shell::Stop(std::string_view message) {
  if (outcome_.stop.empty()) outcome_.stop = absl::StrCat(Origin(), ": ", message);
}

bool Shell::Spend(int64_t bytes) {
  spent_bytes_ += bytes;
  if (spent_bytes_ > kMaxSpentBytes && !over_budget_) {
    Stop("The script loops or grows without end here. Remove that part, or write a job file.");
    over_budget_ = true;
  }
  return !over_budget_;
}

void Shell::RunText(std::string_view text, int first_line) {
  // A syntax tree is much larger than its text.
  if (!Spend(32 * std::ssize(text))) return;
  const Syntax& syntax = syntaxes_.emplace_back(Parse(text, first_line));
  Run(syntax.commands);
  if (syntax.error.empty() || !Running()) return;
  line_ = syntax.error_line;
  Stop(syntax.error);
  Warn(absl::StrCat(syntax.error, " The rest was not read."));
}

void Shell::Run(const Node& node) {
  const DepthGuard level(*this);
  if (!Running()) return;
  line_ = node.line;
  const std::span<const Node> children = node.children;
  switch (node.kind) {
    case Node::kSimple:
      return RunSimple(node);
    case Node::kSequence:
      for (size_t i = 0; i < children.size() && Running(); ++i) Run(children[i]);
      return;
    case Node::kAndOr:
      Run(children[0]);
      for (const Node& child : children.subspan(1)) {
        const Action run = [&] { Run(child); };
        if (child.joint == "&&") Branch(LastStatus(), run, [this] { SetStatus("1"); });
        if (child.joint == "||") Branch(LastStatus(), [this] { SetStatus("0"); }, run);
      }
      return;
    case Node::kPipeline:
      for (const Node& child : children) {
        const std::string printed = Bare(Scalar(">"));
        InSubshell([&] { Run(child); });
        if (&child != &children.back()) Set(">", printed);
      }
      return;
    case Node::kSubshell:
      return InSubshell([&] { Run(children[0]); });
    case Node::kNot:
      Run(children[0]);
      if (!IsOpaque(LastStatus())) SetStatus(LastStatus() == "0" ? "1" : "0");
      return;
    case Node::kIf:
      return RunIf(children);
    case Node::kCase:
      return RunCase(Bare(Text(node.words[0])), children);
    case Node::kFor:
      return RunFor(node);
    case Node::kWhile:
      return RunWhile(node);
    case Node::kFunction:
      functions_[node.name] = {children.data(), file_};
      return;
    case Node::kArithmetic: {
      const std::string value = Arithmetic(Text(node.words[0]));
      return SetStatus(IsOpaque(value) ? value : value == "0" ? "1" : "0");
    }
    case Node::kTest:
      return SetStatus(TestExtended(node));
  }
}

void Shell::Branch(const Status& status, const Action& on_success, const Action& on_failure) {
  const DepthGuard level(*this);
  if (!Running()) return;
  if (!IsOpaque(status)) return status == "0" ? on_success() : on_failure();
  if (!Spend(2 * state_.Bytes())) return;
  const Unknown reason = outcome_.unknowns.Cause(status);
  constexpr std::string_view kLead = "a condition on ";
  const Unknown cause = {
      .origin = Origin(),
      .what = absl::StrCat(reason.what.starts_with(kLead) ? "" : kLead, reason.what),
      .fix = reason.fix};
  const std::string outer = std::exchange(condition_, outcome_.unknowns.Mark(cause));
  State other = state_;
  on_success();
  std::swap(state_, other);
  condition_ += "fails";
  on_failure();
  condition_ = outer;
  Spend(state_.Bytes() + other.Bytes());
  if (state_.flow > other.flow) std::swap(state_, other);
  if (state_.flow == other.flow) {
    Merge(state_, other, cause, outcome_.unknowns);
  } else if (other.flow != State::kExit) {  // A script that exits has no job to disagree with.
    early_exits_.push_back({std::move(other), cause});
  }
}

void Shell::Rejoin(State::Flow flow, size_t first_early_exit) {
  const auto arrives = [flow](State& state) {
    if (state.flow != flow) return false;
    if (state.loops_to_leave > 0) {
      --state.loops_to_leave;
      return false;
    }
    state.flow = State::kNext;
    return true;
  };
  arrives(state_);
  for (size_t i = early_exits_.size(); i-- > first_early_exit && Spend(kStepBytes);) {
    EarlyExit& early_exit = early_exits_[i];
    if (!arrives(early_exit.state)) continue;
    if (state_.flow == State::kNext) {
      Spend(state_.Bytes());
      Merge(state_, early_exit.state, early_exit.cause, outcome_.unknowns);
    } else {
      std::swap(state_, early_exit.state);
      if (early_exit.state.flow != State::kExit) continue;
    }
    early_exits_.erase(early_exits_.begin() + i);
  }
}

void Shell::InSubshell(const Action& action) {
  if (!Spend(state_.Bytes())) return;
  State outer = state_;
  std::vector<EarlyExit> detours = std::exchange(early_exits_, {});
  const int loops = std::exchange(loops_, 0);
  action();
  for (const char* kept : {"?", ">"}) outer.variables[kept] = state_.variables[kept];
  state_ = std::move(outer);
  early_exits_ = std::move(detours);
  loops_ = loops;
}

void Shell::RunIf(std::span<const Node> clauses) {
  if (clauses.empty()) return SetStatus("0");
  Run(clauses[0]);
  if (clauses.size() == 1) return;
  Branch(LastStatus(), [&] { Run(clauses[1]); }, [&] { RunIf(clauses.subspan(2)); });
}

void Shell::RunCase(const std::string& subject, std::span<const Node> arms) {
  if (arms.empty()) return SetStatus("0");
  Status status = "1";
  for (const Word& word : arms[0].words) {
    if (status == "0") break;
    const Status match = TestTwo(subject, "==", Pattern(word), /*extended=*/true);
    if (match != "1") status = match;
  }
  const Action try_others = [&] { RunCase(subject, arms.subspan(1)); };
  const Action run = [&] {
    for (const Node& arm : arms) {
      Run(arm);
      if (arm.joint != ";&") break;
    }
    if (arms[0].joint == ";;&") try_others();
  };
  Branch(status, run, try_others);
}

void Shell::RunIteration(const Node& body) {
  const size_t first_early_exit = early_exits_.size();
  ++loops_;
  Run(body);
  --loops_;
  Rejoin(State::kContinue, first_early_exit);
}

void Shell::RunFor(const Node& node) {
  const size_t first_early_exit = early_exits_.size();
  Words values = Fields(node.words);
  if (std::ranges::any_of(node.words, HasWildcard)) values = {Opaque("the files that match a *")};
  for (const std::string& value : values) {
    if (!Running()) break;
    Set(node.name, value);
    const Action round = [&] { RunIteration(node.children[0]); };
    // A word that is wholly unknown may be any number of words.
    Branch(IsEmpty(value).has_value() ? "0" : value, round, [] {});
  }
  Rejoin(State::kBreak, first_early_exit);
}

void Shell::RunWhile(const Node& node) {
  const size_t first_early_exit = early_exits_.size();
  const size_t launches = outcome_.launches.size();
  const Action round = [&] {
    RunIteration(node.children[1]);
    if (node.children.size() > 2) Run(node.children[2]);
  };
  for (int rounds = 0, unsure = 0; Running() && unsure < 2; ++rounds) {
    Run(node.children[0]);
    const Status status = LastStatus();
    if (status != "0" && !IsOpaque(status)) break;
    // After a second iteration that may not happen, everything that the body changes is unknown.
    if (status != "0" || (rounds >= 100 && early_exits_.size() > first_early_exit)) ++unsure;
    Branch(status, round, [] {});
    if (rounds >= (outcome_.launches.size() > launches ? 200 : kMaxRounds)) {
      line_ = node.line;
      Stop("This loop does not end. Remove it, or write a job file.");
      over_budget_ = true;
    }
  }
  Rejoin(State::kBreak, first_early_exit);
}

void Shell::Call(const Function& function, const Words& arguments) {
  const size_t first_early_exit = early_exits_.size();
  const std::string caller = std::exchange(file_, function.file);
  const int loops = std::exchange(loops_, 0);
  shadowed_.push_back({{"@", state_.variables["@"]}});
  SetArray("@", arguments);
  Run(*function.body);
  Rejoin(State::kReturn, first_early_exit);
  for (auto& [name, variable] : shadowed_.back()) state_.variables[name] = std::move(variable);
  shadowed_.pop_back();
  loops_ = loops;
  file_ = caller;
}

}  // namespace ballast::formats::script
