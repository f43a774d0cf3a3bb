#include "features/flags/other_args.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "common/text.h"

namespace ballast::features {
namespace {

constexpr size_t kShownBytes = 60;

Flag DeclaredFlag(const std::string& name) { return *FindFlag(v1::Args::descriptor(), name); }

bool SameValue(const std::string& left, const std::string& right) {
  double a = 0;
  double b = 0;
  return left == right || (absl::SimpleAtod(left, &a) && absl::SimpleAtod(right, &b) && a == b);
}

bool IsOn(const OtherFlag& flag, const std::string& value) {
  // "0" may be a number rather than a switch that is off.
  if (value != "0" && ParseSwitch(value) == std::optional(false)) return false;
  return flag.inert_value.empty() || !SameValue(value, flag.inert_value);
}

std::string AsTyped(const std::string& name, const std::string& value) {
  if (value.empty() || value == "true") return "--" + name;
  return absl::StrCat("--", name, " ", Printable(Shortened(value, kShownBytes)));
}

}  // namespace

bool OtherArgs::Add(const std::string& name, const std::string& value) {
  const OtherFlag* flag = FindOtherFlag(name, value);
  if (flag != nullptr) args_[name] = {.flag = flag, .value = value, .is_on = IsOn(*flag, value)};
  return flag != nullptr;
}

bool OtherArgs::Has(const std::string& name) const {
  const auto found = args_.find(name);
  return found != args_.end() && found->second.is_on && !found->second.is_refused;
}

std::string OtherArgs::Value(const std::string& name) const {
  return Has(name) ? args_.at(name).value : "";
}

std::string OtherArgs::Shown(const std::string& name) const {
  return AsTyped(name, args_.at(name).value);
}

bool OtherArgs::Switch(const std::string& name) {
  if (!Has(name)) return false;
  const std::optional<bool> on = Value(name).empty() ? true : ParseSwitch(Value(name));
  if (!on) Refuse(name, {}, "is a switch with a value. Give it none, true or false.");
  return on.value_or(false);
}

std::optional<int64_t> OtherArgs::Count(const std::string& name) {
  if (!Has(name)) return std::nullopt;
  // Any declared 64-bit flag will do as a parser that reads "1e6" and "1_000" as people mean them.
  v1::Args parsed;
  if (DeclaredFlag("seed").Set({Value(name)}, parsed).ok() && parsed.seed() > 0)
    return parsed.seed();
  Refuse(name, {}, "is not a count. Give it a whole number above 0.");
  return std::nullopt;
}

std::string OtherArgs::Choice(const std::string& name,
                              std::initializer_list<std::string_view> choices) {
  if (Has(name) && std::ranges::count(choices, Value(name)) == 0) {
    Refuse(name, {},
           absl::StrCat("is not supported. Choose from: ", absl::StrJoin(choices, ", "), "."));
  }
  return Value(name);
}

void OtherArgs::ApplyAlias(const std::string& name, const std::string& target,
                           const std::string& value) {
  const Flag flag = DeclaredFlag(target);
  const std::vector<std::string> words(value.empty() ? 0 : 1, value);
  v1::Args meant;
  absl::Status status = flag.Set(words, meant);
  if (status.ok()) status = flag.Check(meant);
  if (!status.ok()) {
    Refuse(name, {}, absl::StrCat("stands for --", target, ", and ", status.message()));
    job_.MarkUnusable(target);
    return;
  }
  const std::string meaning = AsTyped(target, flag.Text(meant));
  if (flag.IsPresent(args()) && flag.Text(args()) != flag.Text(meant)) {
    Refuse(name, {target},
           absl::StrFormat("means %s, and the job has %s. Remove one of them.", meaning,
                           AsTyped(target, flag.Text(args()))));
    return;
  }
  args().MergeFrom(meant);
  absl::StrAppend(&args_.at(name).meaning, " ", meaning);
}

void OtherArgs::Rename(const std::string& name, const std::string& target) {
  if (Has(name)) ApplyAlias(name, target, Value(name));
}

void OtherArgs::RenameAll() {
  for (const auto& [name, arg] : args_) {
    for (const std::string_view entry : absl::StrSplit(arg.flag->targets, ',', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> target = absl::StrSplit(entry, '=');
      if (target.second.empty()) {
        Rename(name, target.first);
      } else if (Switch(name)) {
        ApplyAlias(name, target.first, target.second);
      }
    }
  }
}

void OtherArgs::Refuse(const std::string& name, const FlagNames& also, std::string_view rest) {
  FlagNames flags = {name};
  flags.insert(flags.end(), also.begin(), also.end());
  job_.Error(flags, absl::StrCat(Shown(name), " ", rest));
  args_.at(name).is_refused = true;
}

void OtherArgs::Advise(const std::string& name, std::string advice) {
  advice_[args_.at(name).flag->group] = std::move(advice);
}

std::string OtherArgs::Listed(const FlagNames& names) const {
  return absl::StrJoin(names, ", ",
                       [this](std::string* out, const std::string& name) { *out += Shown(name); });
}

void OtherArgs::ReportGroup(const FlagGroup& group, const FlagNames& names) {
  if (group.answer == Answer::kNote) {
    job_.Note(names, absl::StrFormat("No effect, because %s: %s.", group.subject, Listed(names)));
    return;
  }
  std::string advice(advice_.contains(&group) ? advice_.at(&group) : group.advice);
  if (group.answer == Answer::kWarn) {
    job_.Warning(
        names, absl::StrFormat("Ballast lacks %s (%s). %s", group.subject, Listed(names), advice));
    return;
  }
  if (advice.empty()) {
    const std::string& inert = args_.at(names.front()).flag->inert_value;
    advice = names.size() > 1 ? "Remove them, or make each false." : "Remove it, or make it false.";
    if (names.size() == 1 && !inert.empty()) advice = "Remove it, or make it " + inert + ".";
  }
  job_.Error(names, absl::StrFormat("Ballast does not support %s (%s). %s", group.subject,
                                    Listed(names), advice));
  // A declared flag has fallen back to its default, which no rule should judge.
  for (const std::string& name : names) {
    if (FindFlag(v1::Args::descriptor(), name)) job_.MarkUnusable(name);
  }
}

void OtherArgs::ReportAliases() {
  FlagNames names;
  std::vector<std::string> readings;
  for (const auto& [name, arg] : args_) {
    if (arg.is_refused || arg.meaning.empty()) continue;
    names.push_back(name);
    readings.push_back(absl::StrCat(Shown(name), " as", arg.meaning));
  }
  if (names.empty()) return;
  job_.Note(names, absl::StrCat("Ballast reads ", absl::StrJoin(readings, "; "), "."));
}

void OtherArgs::Report() {
  ReportAliases();
  std::map<const FlagGroup*, FlagNames> by_group;  // The pointers sort in the table's order.
  FlagNames idle;
  for (const bool settings : {false, true}) {
    for (const auto& [name, arg] : args_) {
      if (arg.flag->is_setting != settings || arg.is_refused || !arg.meaning.empty()) continue;
      const FlagGroup* group = arg.flag->group;
      const bool is_alias = group->answer == Answer::kRename || group->answer == Answer::kDerive;
      if (!arg.is_on || is_alias || (settings && !by_group.contains(group))) {
        idle.push_back(name);
        continue;
      }
      by_group[group].push_back(name);
      job_.MarkGiven(name);
    }
  }
  for (const auto& [group, names] : by_group) ReportGroup(*group, names);
  if (!idle.empty()) job_.Note(idle, absl::StrCat("No effect in this job: ", Listed(idle), "."));
}

}  // namespace ballast::features
