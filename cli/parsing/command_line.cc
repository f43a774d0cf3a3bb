#include "cli/parsing/command_line.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "ballast/v1/job.pb.h"
#include "common/text.h"
#include "formats/job/job_spec.h"
#include "formats/job/settings_file.h"

namespace ballast::cli {
namespace {

namespace fs = std::filesystem;
using google::protobuf::Descriptor;

std::optional<Flag> FindIn(std::span<const Descriptor* const> types, std::string_view name) {
  for (const Descriptor* type : types) {
    if (std::optional<Flag> flag = FindFlag(type, name)) return flag;
  }
  return std::nullopt;
}

// Whether the next word, which is not a flag, is one more value of this flag. As in Megatron, a
// list takes all words up to the next flag, and so does a flag that is not known.
bool TakesWord(const std::optional<Flag>& flag, const Setting& setting, const std::string& word) {
  // --env takes only NAME=VALUE words, so that the script's path may follow it.
  if (setting.name == "env") return setting.words.empty() || absl::StrContains(word, '=');
  // --unset takes only what may be a flag's name, for the same reason.
  if (setting.name == "unset")
    return setting.words.empty() || word.find_first_of("./") == std::string::npos;
  if (!flag || flag->is_list()) return true;
  return setting.words.empty() && (!flag->is_switch() || ParseSwitch(word).has_value());
}

std::vector<Setting> SplitWords(std::span<const std::string> words,
                                std::span<const Descriptor* const> types,
                                std::vector<std::string>& operands) {
  std::vector<Setting> settings;
  std::optional<Flag> flag;
  bool open = false;
  for (const std::string& word : words) {
    if (word == "-f" && FindIn(types, "follow")) {
      settings.push_back({.name = "follow"});
      open = false;
    } else if (word.starts_with("--") && word.size() > 2) {
      const size_t equals = word.find('=');
      settings.push_back({.name = NormalizeFlagName(word.substr(0, equals))});
      flag = FindIn(types, settings.back().name);
      open = equals == std::string::npos;
      if (!open) settings.back().words.push_back(word.substr(equals + 1));
    } else if (open && TakesWord(flag, settings.back(), word)) {
      settings.back().words.push_back(word);
    } else {
      open = false;
      operands.push_back(word);
    }
  }
  return settings;
}

std::vector<Setting> FromEnvironment(std::span<const Descriptor* const> types) {
  std::vector<Setting> settings;
  for (const Descriptor* type : types) {
    // A worker's BALLAST_SLOTS must not become a user's quota.
    if (type == v1::NewUserSettings::descriptor()) continue;
    for (const Flag& flag : FlagsOf(type)) {
      const std::string variable =
          "BALLAST_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name(), {{"-", "_"}}));
      const char* value = std::getenv(variable.c_str());
      if (value != nullptr && *value != '\0') settings.push_back({flag.name(), {value}, variable});
    }
  }
  return settings;
}

absl::Status ApplyOption(const Command& command, const Setting& setting, const fs::path& base,
                         Invocation& invocation) {
  const auto fault = [&setting](std::string_view message) {
    return absl::InvalidArgumentError(
        absl::StrCat(setting.origin, setting.origin.empty() ? "" : ": ", message));
  };
  std::vector<std::string> names;
  for (const auto& [type, message] : invocation.options) {
    if (const std::optional<Flag> flag = FindFlag(type, setting.name)) {
      absl::Status status = flag->Set(formats::ResolvePaths(*flag, setting, base), *message);
      if (status.ok()) status = flag->Check(*message);
      return status.ok() ? status : fault(status.message());
    }
    for (const Flag& flag : FlagsOf(type)) names.push_back(flag.name());
  }
  const std::optional<std::string> nearest = Nearest(setting.name, names);
  return fault(absl::StrFormat(
      "`ballast %s` has no option --%s. %s", command.name, Printable(Shortened(setting.name, 100)),
      nearest ? absl::StrCat("Did you mean --", *nearest, "?") : "--help lists its options."));
}

// Applies the --config file, except for the options that `above` has already set.
absl::Status ApplyConfigFile(const Command& command, const std::vector<Setting>& above,
                             Invocation& invocation) {
  if (!invocation.options.contains(v1::DaemonSettings::descriptor())) return absl::OkStatus();
  const fs::path file = invocation.Get<v1::DaemonSettings>().config();
  if (file.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<Setting> settings, formats::ReadSettingsFile(file));
  for (const Setting& setting : settings) {
    if (std::ranges::count(above, setting.name, &Setting::name) > 0) continue;
    ABSL_RETURN_IF_ERROR(ApplyOption(command, setting, file.parent_path(), invocation));
  }
  return absl::OkStatus();
}

// Repeating a list option on the command line appends to the list.
void PrependEarlierWords(const std::vector<Setting>& earlier, Setting& setting) {
  const auto last =
      std::ranges::find(earlier.rbegin(), earlier.rend(), setting.name, &Setting::name);
  if (last == earlier.rend() || !last->origin.empty() || setting.words.empty()) return;
  setting.words.insert(setting.words.begin(), last->words.begin(), last->words.end());
}

// --unset also takes out the job flags that come before it, as a later value replaces them.
void DropEarlierFlags(const Setting& unset, std::vector<Setting>& job_flags) {
  std::erase_if(job_flags, [&unset](const Setting& flag) {
    return std::ranges::count(unset.words, flag.name, NormalizeFlagName) > 0;
  });
}

absl::Status CheckOperands(const Command& command, std::span<const std::string> operands) {
  const bool needs_id = command.operand == Operand::kJobId || command.operand == Operand::kJobIds ||
                        command.operand == Operand::kJobIdAndFlags;
  if (needs_id && operands.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`ballast %s` needs a job's id. `ballast jobs` lists them.", command.name));
  }
  if (!command.path.name.empty() && operands.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat("`ballast %s` needs %s, %s.", command.name,
                                                      command.path.name, command.path.meaning));
  }
  const size_t allowed = command.operand == Operand::kNone ? 0 : 1;
  const auto dashed = std::ranges::find_if(
      operands, [](const std::string& word) { return word.size() > 1 && word.starts_with('-'); });
  const bool takes_several =
      command.operand == Operand::kJobIds || command.operand == Operand::kWords;
  if (operands.size() <= allowed || (takes_several && dashed == operands.end()))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is neither a flag nor a flag's value. See `ballast %s --help`.",
      Quoted(dashed != operands.end() ? *dashed : operands[allowed]), command.name));
}

}  // namespace

std::vector<const Descriptor*> OptionTypes(const Command& command) {
  std::vector<const Descriptor*> types = command.options;
  types.push_back(v1::OutputSettings::descriptor());
  return types;
}

absl::StatusOr<Invocation> ReadCommandLine(const Command& command,
                                           std::span<const std::string> words) {
  const std::vector<const Descriptor*> own = OptionTypes(command);
  const bool takes_job =
      command.operand == Operand::kJob || command.operand == Operand::kJobIdAndFlags;
  std::vector<const Descriptor*> all = own;
  if (takes_job) all.insert(all.end(), {v1::JobSpec::descriptor(), v1::Args::descriptor()});

  Invocation invocation;
  for (const Descriptor* type : own) {
    invocation.options[type].reset(
        google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
  }
  if (const auto end = std::ranges::find(words, "--");
      command.operand == Operand::kJob && end != words.end()) {
    invocation.script_arguments.assign(end + 1, words.end());
    words = words.first(end - words.begin());
  }
  std::vector<Setting> settings = FromEnvironment(own);
  for (Setting& setting : SplitWords(words, all, invocation.operands)) {
    const std::optional<Flag> option = FindIn(own, setting.name);
    if (option && setting.name == "unset") DropEarlierFlags(setting, invocation.job_flags);
    if (option && option->is_list()) PrependEarlierWords(settings, setting);
    (takes_job && !option ? invocation.job_flags : settings).push_back(std::move(setting));
  }
  std::error_code ignored;
  for (const Setting& setting : settings) {
    ABSL_RETURN_IF_ERROR(ApplyOption(command, setting, fs::current_path(ignored), invocation));
  }
  ABSL_RETURN_IF_ERROR(ApplyConfigFile(command, settings, invocation));
  ABSL_RETURN_IF_ERROR(CheckOperands(command, invocation.operands));
  return invocation;
}

}  // namespace ballast::cli
