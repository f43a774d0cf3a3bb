#include "features/flags/read_flags.h"

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/flags/aliases.h"
#include "features/flags/batch_schedule.h"
#include "features/flags/inherited.h"
#include "features/flags/other_args.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

using google::protobuf::Message;

// The limit is several times what any real launch script has.
constexpr size_t kMaxExtraArgs = 1000;

std::array<Message*, 2> FlagHolders(Job& job) { return {&job.mutable_spec(), &job.mutable_args()}; }

void Reject(const Flag& flag, std::string_view message, Message& holder, Job& job) {
  if (flag.options().lenient()) {
    job.Warning({flag.name()}, absl::StrCat(message, " The job runs as if it were not given."));
  } else {
    job.Error({flag.name()}, message);
    job.MarkUnusable(flag.name());
  }
  flag.Clear(holder);
}

bool ReadDeclared(const std::string& name, const std::string& value, Job& job) {
  for (Message* holder : FlagHolders(job)) {
    const std::optional<Flag> flag = FindFlag(holder->GetDescriptor(), name);
    if (!flag) continue;
    const std::vector<std::string> words = absl::StrSplit(value, ' ', absl::SkipEmpty());
    if (const absl::Status status = flag->Set(words, *holder); !status.ok()) {
      Reject(*flag, status.message(), *holder, job);
    }
    return true;
  }
  return false;
}

void ReportUnknown(const std::string& name, Job& job) {
  std::vector<std::string> known;
  for (const Message* holder : FlagHolders(job)) {
    for (const Flag& flag : FlagsOf(holder->GetDescriptor())) known.push_back(flag.name());
  }
  for (const auto& [other, answer] : OtherFlags()) {
    if (!absl::StrContains(other, ':')) known.push_back(other);
  }
  const std::optional<std::string> nearest = Nearest(name, known);
  const std::string shown = Printable(Shortened(name, 100));
  job.Error({shown},
            nearest ? absl::StrFormat("--%s is not a flag. Did you mean --%s?", shown, *nearest)
                    : absl::StrFormat("--%s is not a flag. Remove it; `ballast validate "
                                      "--help` lists the flags.",
                                      shown));
}

void ReadExtraArgs(const v1::JobSpec& spec, OtherArgs& other) {
  Job& job = other.job();
  if (spec.extra_args().size() > kMaxExtraArgs) {
    job.Error({"extra-args"},
              absl::StrFormat("The job has %d unknown flags, and the limit is %d. Check that it is "
                              "the right file.",
                              spec.extra_args().size(), kMaxExtraArgs));
    return;
  }
  // A proto map has no order of its own.
  const std::map<std::string, std::string> sorted(spec.extra_args().begin(),
                                                  spec.extra_args().end());
  for (const auto& [key, value] : sorted) {
    const std::string name = NormalizeFlagName(key);
    if (ReadDeclared(name, value, job)) continue;
    if (!other.Add(name, name == "spec" ? ShortSpecName(value) : value)) {
      ReportUnknown(name, job);
    }
  }
}

void CheckValue(const Flag& flag, Message& holder, OtherArgs& other) {
  if (!flag.IsPresent(holder)) return;
  if (other.Add(flag.name(), flag.Text(holder))) {
    // A declared switch in the table keeps its value, so that rules can read it.
    if (!flag.is_switch()) flag.Clear(holder);
  } else if (const absl::Status status = flag.Check(holder); !status.ok()) {
    Reject(flag, status.message(), holder, other.job());
  }
}

void FillDefaultOrRequire(const Flag& flag, Message& holder, Job& job) {
  if (flag.IsPresent(holder)) {
    if (!flag.is_switch() || flag.Text(holder) == "true") job.MarkGiven(flag.name());
  } else if (flag.options().required()) {
    Reject(flag,
           absl::StrFormat("--%s is required. Add --%s %s: %s", flag.name(), flag.name(),
                           flag.ValueHint(), flag.options().help()),
           holder, job);
  }
  flag.FillDefault(holder);
}

}  // namespace

void ReadFlags(const v1::JobSpec& spec, Job& job) {
  job.mutable_spec() = spec;
  job.mutable_spec().clear_extra_args();
  for (const Message* holder : FlagHolders(job)) {
    if (holder->GetReflection()->GetUnknownFields(*holder).empty()) continue;
    job.Error({"args"},
              "The job sets a field that this version of Ballast does not have. Upgrade the "
              "coordinator, or send the flag in extra_args to learn which it is.");
  }
  OtherArgs other(job);
  ReadExtraArgs(spec, other);
  for (Message* holder : FlagHolders(job)) {
    for (const Flag& flag : FlagsOf(holder->GetDescriptor())) CheckValue(flag, *holder, other);
  }
  other.RenameAll();
  ChooseLoad(job);
  ApplyGeluAlias(other);
  InheritFlags(job);
  ApplyModelAliases(other);
  ApplyRouterAliases(other);
  ReadBatchSchedule(job);
  ReplaceLayouts(other);
  ApplyTrainingAliases(other);
  other.Report();
  for (Message* holder : FlagHolders(job)) {
    for (const Flag& flag : FlagsOf(holder->GetDescriptor()))
      FillDefaultOrRequire(flag, *holder, job);
  }
  // While `load` is unknown, the checkpoint may still have another version.
  v1::Args& args = job.mutable_args();
  if (!args.has_semantics_version() && (args.load().empty() || job.facts().load_is_known())) {
    args.set_semantics_version(plan::kMegatronSemantics);
  }
}

}  // namespace ballast::features
