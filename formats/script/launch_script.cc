#include "formats/script/launch_script.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/script/launch_flags.h"
#include "formats/script/shell.h"

namespace ballast::formats {
namespace {

using script::Launch;
using script::LaunchFlag;
using script::ShellOutcome;
using script::Unknown;

constexpr int kTrains = 4;
constexpr size_t kMaxCompared = 16;

// Scripts also start Python to convert weights, prepare data and read logs.
int Likelihood(const Launch& launch) {
  const bool has_flag = std::ranges::any_of(launch.words, [](const std::string& word) {
    if (!word.starts_with("--")) return false;
    const std::string name = NormalizeFlagName(word.substr(0, word.find('=')));
    return name == "train-iters" || name == "train-samples" || name == "lr";
  });
  const bool has_name =
      absl::StrContains(launch.program, "train") || absl::StrContains(launch.program, "tune");
  return (has_flag || has_name ? kTrains : 0) + (has_flag ? 2 : 0) +
         (launch.is_distributed ? 1 : 0);
}

void Say(v1::Diagnostic::Severity severity, const std::vector<std::string>& flags,
         const std::string& message, ScriptJob& job) {
  v1::Diagnostic& diagnostic = job.diagnostics.emplace_back();
  diagnostic.set_severity(severity);
  for (const std::string& flag : flags) diagnostic.add_flags(Printable(flag));
  diagnostic.set_message(Printable(message));
}

std::string FlagList(const std::vector<std::string>& names) {
  return Shortened(Printable(absl::StrCat("--", absl::StrJoin(names, ", --"))), 400);
}

// Either launch may be the one that happens, so a flag is known only if they agree on it.
void KeepCommon(std::vector<LaunchFlag>& flags, const std::vector<LaunchFlag>& others,
                const Unknown& cause) {
  std::map<std::string, const LaunchFlag*> by_name;
  for (const LaunchFlag& other : others) by_name[other.setting.name] = &other;
  for (LaunchFlag& flag : flags) {
    const auto other = by_name.extract(flag.setting.name);
    if (flag.unknown) continue;
    if (!other || other.mapped()->unknown || other.mapped()->setting.words != flag.setting.words) {
      flag.unknown = cause;
    }
  }
  for (const auto& [name, other] : by_name) flags.push_back({other->setting, cause});
}

void ReportUnknown(const std::vector<LaunchFlag>& flags, ScriptJob& job) {
  std::map<std::array<std::string, 3>, std::vector<std::string>> by_cause;
  for (const LaunchFlag& flag : flags) {
    if (!flag.unknown) continue;
    const Unknown& cause = *flag.unknown;
    if (flag.setting.name.empty()) {
      Say(v1::Diagnostic::ERROR, {},
          absl::StrFormat("%s: Some of the job's flags come from %s. Write them out in the script.",
                          cause.origin, cause.what),
          job);
    } else {
      by_cause[{cause.origin, cause.what, cause.fix}].push_back(flag.setting.name);
    }
  }
  for (const auto& [cause, names] : by_cause) {
    const auto& [origin, what, fix] = cause;
    const bool one = names.size() == 1;

    Say(v1::Diagnostic::ERROR, names,
        absl::StrFormat("%s: %s %s on %s. %s %s on the command line.", origin, FlagList(names),
                        one ? "depends" : "depend", what,

                        fix.empty() ? "Give" : fix + ", or give",
                        one ? FlagList(names) : "these flags"),
        job);
  }
}

void ReportDoubts(const std::vector<LaunchFlag>& flags, const std::filesystem::path& path,
                  std::string_view text, ScriptJob& job) {
  std::vector<std::string> placeholders;
  std::string example;
  for (const LaunchFlag& flag : flags) {
    if (flag.unknown) continue;
    const std::string value = absl::StrJoin(flag.setting.words, " ");
    if (flag.is_placeholder) {
      placeholders.push_back(flag.setting.name);
      if (example.empty()) example = value;
    } else if (flag.hole) {
      Say(v1::Diagnostic::WARNING, {flag.setting.name},
          absl::StrFormat("%s: %s is %s because it holds %s. %s.", flag.hole->origin,
                          FlagList({flag.setting.name}), Quoted(value), flag.hole->what,
                          flag.hole->fix),
          job);
    }
  }
  if (placeholders.empty()) return;
  // The value may have been joined from several variables, so only a piece of it is looked for.
  const size_t start = absl::StrContains(example, '<') ? example.find('<') : 0;
  const size_t size = std::min<size_t>(example.find_first_of("/>", start + 1) - start, 100);
  const size_t at = text.find(example.substr(start, size));
  const std::string line =
      at == std::string_view::npos
          ? ""
          : absl::StrCat(":", 1 + std::ranges::count(text.substr(0, at), '\n'));
  Say(v1::Diagnostic::WARNING, placeholders,
      absl::StrFormat(
          "%s%s: %s is a placeholder. Fill in %s, in the script or on the command line.",
          path.string(), line, Quoted(example), FlagList(placeholders)),
      job);
}

// The flags of the first launch, as far as those that could take its place agree.
std::vector<LaunchFlag> FlagsOfFirst(const std::vector<Launch>& launches,
                                     const ShellOutcome& outcome, std::vector<std::string>& notes) {
  const Launch& first = launches.front();
  std::vector<LaunchFlag> flags = FlagsOfLaunch(first, outcome.unknowns);
  for (size_t i = 1; i < std::min(launches.size(), kMaxCompared); ++i) {
    const Launch& other = launches[i];
    if (other.words == first.words && other.counts == first.counts) continue;
    if (first.condition.empty() || first.condition == other.condition) {
      notes.push_back(absl::StrFormat(
          "%s: The script trains more than once. This is the first job; the next is at %s.",
          first.origin, other.origin));
      break;
    }
    KeepCommon(flags, FlagsOfLaunch(other, outcome.unknowns),
               outcome.unknowns.Cause(first.condition));
    if (other.condition.empty()) break;
  }
  return flags;
}

}  // namespace

bool IsLaunchScript(const std::filesystem::path& path, std::string_view text) {
  for (const char* extension : {".sh", ".bash", ".sbatch", ".slurm"}) {
    if (absl::EqualsIgnoreCase(path.extension().string(), extension)) return true;
  }
  if (!text.starts_with("#!")) return false;
  const std::vector<std::string_view> words =
      absl::StrSplit(text.substr(0, text.find('\n')), absl::ByAnyChar(" \t/"));
  return std::ranges::any_of(words, script::IsShell);
}

absl::StatusOr<ScriptJob> ReadLaunchScript(const std::filesystem::path& path, std::string_view text,
                                           const ScriptInput& input) {
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is not text. Check the path, or save it as UTF-8.", Quoted(path.string())));
  }
  ShellOutcome outcome = script::Shell(path, input).Follow(text);
  std::vector<Launch>& launches = outcome.launches;
  int best = 0;
  for (const Launch& launch : launches) best = std::max(best, Likelihood(launch));
  std::erase_if(launches, [best](const Launch& launch) {
    return Likelihood(launch) < best || (best == 0 && launch.words.empty());
  });
  if (best < kTrains && !outcome.stop.empty()) return absl::InvalidArgumentError(outcome.stop);
  if (launches.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s reaches no command that starts training, such as torchrun, msrun or python%s. Check "
        "that it is the right file, and give it its arguments after `--`.",
        Quoted(path.string()),
        outcome.missed_file.empty() ? "" : " (" + outcome.missed_file + ", which is not here)"));
  }

  std::vector<std::string> notes;
  std::vector<LaunchFlag> flags = FlagsOfFirst(launches, outcome, notes);
  std::erase_if(flags, [&input](const LaunchFlag& flag) {
    return input.overridden.contains(flag.setting.name);
  });
  ScriptJob job{.folder = launches[0].folder};
  if (script::IsOpaque(launches[0].folder)) {
    job.folder = input.folder;
    notes.push_back(launches[0].origin +
                    ": The folder that this runs in cannot be known, so relative paths count from "
                    "the working folder. Name another with --workdir.");
  }
  if (!outcome.missed_file.empty()) {
    notes.push_back(outcome.missed_file +
                    ", which is not here. If the job needs its variables, set them with --env.");
  }
  for (const LaunchFlag& flag : flags) {
    if (!flag.unknown) job.settings.push_back(flag.setting);
  }
  ReportUnknown(flags, job);
  ReportDoubts(flags, path, text, job);
  for (const std::string& warning : outcome.warnings)
    Say(v1::Diagnostic::WARNING, {}, warning, job);
  for (const std::string& note : notes) Say(v1::Diagnostic::NOTE, {}, note, job);
  return job;
}

}  // namespace ballast::formats
