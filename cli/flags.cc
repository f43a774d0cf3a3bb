#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ballast/v1/job.pb.h"
#include "cli/command.h"
#include "cli/output.h"
#include "features/flags/other_flags.h"
#include "google/protobuf/struct.pb.h"

namespace ballast::cli {
namespace {

std::vector<Flag> AllFlags() {
  std::vector<Flag> all;
  for (const auto* type :
       {v1::JobSpec::descriptor(), v1::Args::descriptor(), v1::CoordinatorSettings::descriptor(),
        v1::WorkerSettings::descriptor(), v1::DaemonSettings::descriptor(),
        v1::CredentialSettings::descriptor()}) {
    for (const Flag& flag : FlagsOf(type)) all.push_back(flag);
  }
  return all;
}

std::string DefaultOf(const Flag& flag) {
  return flag.options().required() ? "required" : flag.DefaultText();
}

void PrintMarkdown() {
  PrintLine("# Flags\n\nThis page is the output of `ballast flags`.");
  for (const Flag& flag : AllFlags()) {
    if (flag.options().has_section()) {
      PrintLine(
          absl::StrCat("\n## ", flag.options().section(),
                       "\n\n| flag | takes | default | meaning |\n| --- | --- | --- | --- |"));
    }
    PrintLine(absl::StrFormat("| `%s` | %s | %s | %s |", flag.name(),
                              absl::StrReplaceAll(flag.ValueHint(), {{"|", ", "}}), DefaultOf(flag),
                              flag.options().help()));
  }
  std::map<std::string_view, std::vector<std::string>> by_reason;
  for (const auto& [name, other] : features::OtherFlags()) {
    by_reason[other.reason].push_back(absl::StrCat(
        "`", name, "`",
        other.inert_value.empty() ? "" : absl::StrCat(" (accepted at ", other.inert_value, ")")));
  }
  PrintLine("\n## Known and not implemented");
  for (const auto& [reason, names] : by_reason) {
    PrintLine(absl::StrFormat("\nEach of these %s: %s.", reason, absl::StrJoin(names, ", ")));
  }
}

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  if (!invocation.json()) {
    PrintMarkdown();
    return kDone;
  }
  std::string section;
  for (const Flag& flag : AllFlags()) {
    if (flag.options().has_section()) section = flag.options().section();
    google::protobuf::Struct line;
    auto& fields = *line.mutable_fields();
    fields["section"].set_string_value(section);
    fields["flag"].set_string_value(flag.name());
    fields["takes"].set_string_value(flag.ValueHint());
    fields["default"].set_string_value(DefaultOf(flag));
    fields["help"].set_string_value(flag.options().help());
    PrintJson(line);
  }
  return kDone;
}

}  // namespace

Command FlagsCommand() {
  return {.name = "flags", .summary = "Prints the reference page of all flags.", .run = Run};
}

}  // namespace ballast::cli
