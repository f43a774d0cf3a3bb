#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

constexpr int kMaxSequence = 10'000;

bool IsName(std::string_view text) { return !text.empty() && NameLength(text) == text.size(); }

Words AllBare(Words words) {
  for (std::string& word : words) word = Bare(word);
  return words;
}

int Count(const Words& arguments) {
  int count = 1;
  return !arguments.empty() && absl::SimpleAtoi(Bare(arguments[0]), &count) ? count : 1;
}

std::optional<std::string> Sequence(const Words& arguments) {
  std::vector<int64_t> numbers;
  for (const std::string& word : arguments) {
    int number = 0;
    if (!absl::SimpleAtoi(Bare(word), &number)) return std::nullopt;
    numbers.push_back(number);
  }
  if (numbers.empty() || numbers.size() > 3) return std::nullopt;
  const int64_t first = numbers.size() > 1 ? numbers[0] : 1;
  const int64_t step = numbers.size() > 2 ? numbers[1] : 1;
  if (step < 1 || (numbers.back() - first) / step > kMaxSequence) return std::nullopt;
  std::string lines;
  for (int64_t i = first; i <= numbers.back(); i += step) absl::StrAppend(&lines, i, "\n");
  return lines;
}

std::string PathPart(const std::string& command, std::string_view path, std::string_view suffix) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const size_t slash = path.rfind('/');
  if (command == "basename") return std::string(absl::StripSuffix(path.substr(slash + 1), suffix));
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

}  // namespace

void Shell::Declare(const Words& command, std::span<const Assignment> assignments) {
  std::string options;
  const auto declare = [&](const std::string& name) {
    Variable& variable = state_.variables[name];
    const bool is_local = command[0] != "export" && command[0] != "readonly" &&
                          !shadowed_.empty() && !absl::StrContains(options, 'g');
    Spend(32 * std::ssize(variable.values));
    const bool hides = is_local && shadowed_.back().emplace(name, variable).second;
    variable.exported |= command[0] == "export" || absl::StrContains(options, 'x');
    if (absl::StrContains(options, 'A')) variable = {.is_associative = true};
    return hides;
  };
  for (const std::string& word : AllBare({command.begin() + 1, command.end()})) {
    const std::string name = word.substr(0, word.find('='));
    if (word.starts_with('-')) options += word;
    if (IsOpaque(name) && name != word) {
      Warn("This sets a variable whose name cannot be known, so it was left out. Use --env.");
    }
    if (!IsName(name)) continue;
    if (declare(name)) state_.variables[name].values.clear();
    if (name != word) Set(name, word.substr(name.size() + 1));
  }
  for (const Assignment& assignment : assignments) {
    declare(assignment.name);
    Assign(assignment);
    if (absl::StrContains(options, 'i')) Set(assignment.name, Arithmetic(Scalar(assignment.name)));
  }
  SetStatus("0");
}

bool Shell::RunFlowBuiltin(const std::string& name, const Words& arguments) {
  if (name == "exit" || name == "return") {
    if (!arguments.empty()) SetStatus(Bare(arguments[0]));
    state_.flow = name == "exit" ? State::kExit : State::kReturn;
  } else if (name == "break" || name == "continue") {
    if (loops_ == 0) return true;
    state_.flow = name == "break" ? State::kBreak : State::kContinue;
    state_.loops_to_leave = std::clamp(Count(arguments), 1, loops_) - 1;
  } else if (name == "eval") {
    RunText(absl::StrJoin(arguments, " "), line_);
  } else if (name == "source" || name == ".") {
    if (arguments.empty()) return false;
    const Variable outer = state_.variables["@"];
    if (arguments.size() > 1) SetArray("@", {arguments.begin() + 1, arguments.end()});
    Source(arguments[0]);
    if (arguments.size() > 1) state_.variables["@"] = outer;
  } else if (name == "test" || name == "[") {
    Words words = AllBare(arguments);
    const bool closed = !words.empty() && words.back() == "]";
    if (name == "[" && closed) words.pop_back();
    SetStatus(name == "[" && !closed ? "2" : Test(words, /*extended=*/false));
  } else if (name == ":" || name == "true") {
    SetStatus("0");
  } else if (name == "false" || (name == "getopts" && Find("@") == nullptr)) {
    SetStatus("1");
  } else {
    return false;
  }
  return true;
}

bool Shell::RunVariableBuiltin(const std::string& name, const Words& arguments,
                               const std::optional<std::string>& input) {
  Status status = "0";
  if (name == "set") {
    auto first = std::ranges::find(arguments, "--");
    if (first != arguments.end()) SetArray("@", {first + 1, arguments.end()});
  } else if (name == "shift") {
    Words& values = state_.variables["@"].values;
    const int count = Count(arguments);
    Spend(std::ssize(values));
    if (count < 0 || count > std::ssize(values)) {
      status = "1";
    } else {
      values.erase(values.begin(), values.begin() + count);
    }
  } else if (name == "unset") {
    for (const std::string& word : arguments) state_.variables.erase(Bare(word));
  } else if (name == "let") {
    for (const std::string& word : arguments) Arithmetic(word);
  } else if (name == "cd" || name == "pushd" || name == "popd") {
    const std::string here = Scalar("PWD");
    const bool back = name == "popd" || (!arguments.empty() && arguments.back() == "-");
    if (back && Find("OLDPWD") != nullptr) Set("PWD", Scalar("OLDPWD"));
    if (!back && !arguments.empty()) Set("PWD", Absolute(arguments.back()));
    Set("OLDPWD", here);
  } else if (name == "read" || name == "mapfile" || name == "readarray" || name == "getopts" ||
             (name == "printf" && !arguments.empty() && arguments[0] == "-v")) {
    const bool known = name == "read" && input && !IsOpaque(*input);
    Read(arguments, known ? input : std::nullopt);
    if (!known) status = Opaque(absl::StrCat("what `", name, "` gives"));
    if (name == "getopts") Set("OPTARG", status);
  } else {
    return false;
  }
  SetStatus(status);
  return true;
}

void Shell::Read(const Words& arguments, const std::optional<std::string>& input) {
  std::string options;
  Words names;
  for (const std::string& word : arguments) {
    if (word.starts_with('-')) options += word;
    if (IsName(word)) names.push_back(word);
  }
  if (!input) {
    for (const std::string& name : names) Set(name, Opaque("input that Ballast does not have"));
    return;
  }
  const std::string text = Bare(*input);
  std::string_view rest = text;
  if (!absl::StrContains(options, 'd')) rest = rest.substr(0, rest.find('\n'));
  const std::string separators = Find("IFS") != nullptr ? Scalar("IFS").substr(0, 16) : " \t\n";
  const auto next = [&](bool all) {
    rest = absl::StripAsciiWhitespace(rest);
    const std::string word(all ? rest : rest.substr(0, rest.find_first_of(separators)));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    return word;
  };
  for (const std::string& name : names) {
    if (absl::StrContains(options, 'a')) {
      Words words;
      while (!absl::StripAsciiWhitespace(rest).empty()) words.push_back(next(false));
      SetArray(name, std::move(words));
    } else {
      Set(name, next(&name == &names.back()));
    }
  }
}

// What a command prints, if that follows from its arguments alone.
std::optional<std::string> Shell::OutputOf(const std::string& name, const Words& arguments) {
  if (name == "echo") {
    const bool has_option = !arguments.empty() && (arguments[0] == "-n" || arguments[0] == "-e");
    return absl::StrCat(
        absl::StrJoin(arguments.begin() + (has_option ? 1 : 0), arguments.end(), " "),
        has_option && arguments[0] == "-n" ? "" : "\n");
  }
  if (name == "pwd") return Scalar("PWD") + "\n";
  if (name == "seq") return Spend(10 * kMaxSequence) ? Sequence(arguments) : std::nullopt;
  if (name == "expr") {
    const auto is_number = [](const std::string& word) {
      return std::ranges::none_of(KnownPart(word), absl::ascii_isalpha);
    };
    if (!std::ranges::all_of(arguments, is_number)) return std::nullopt;
    return Arithmetic(absl::StrJoin(arguments, " ")) + "\n";
  }
  Words paths = arguments;
  std::erase_if(paths, [](const std::string& word) { return word.starts_with('-'); });
  if (paths.empty() || IsOpaque(paths[0]) || HasMark(paths[0], Unknown::kUnset))
    return std::nullopt;
  if (name == "dirname" || name == "basename") {
    return PathPart(name, Bare(paths[0]), paths.size() > 1 ? Bare(paths[1]) : "") + "\n";
  }
  if (name == "realpath" || (name == "readlink" && paths.size() < arguments.size())) {
    return Absolute(paths[0]) + "\n";
  }
  return std::nullopt;
}

}  // namespace ballast::formats::script
