#include "cli/job_input.h"

#include <pwd.h>
#include <unistd.h>

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/output.h"
#include "common/text.h"
#include "features/memory_advice.h"
#include "features/resolve.h"
#include "formats/facts.h"
#include "formats/job_spec.h"
#include "formats/settings_file.h"
#include "worker/agent/machine.h"

namespace ballast::cli {

namespace fs = std::filesystem;

absl::StatusOr<v1::JobSpec> ReadJob(const Invocation& invocation) {
  std::error_code ignored;
  const fs::path here = fs::current_path(ignored);
  const fs::path workdir = invocation.Get<v1::JobInputSettings>().workdir();
  v1::JobSpec spec;
  if (const passwd* account = getpwuid(geteuid())) spec.set_user(Printable(account->pw_name));

  if (!invocation.operands.empty()) {
    const fs::path file = invocation.operands.front();
    if (file.extension() == ".sh") {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is a launch script, which Ballast does not read. Pass its flags on the command line, "
          "or put them in a YAML file.",
          Quoted(file.string())));
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<Setting> settings, formats::ReadSettingsFile(file));
    // A pipe, such as /dev/stdin, has no folder of its own.
    const fs::path folder = fs::is_regular_file(file, ignored) ? (here / file).parent_path() : here;
    spec.set_name(Printable(file.stem().string()));
    formats::ApplySettings(settings, workdir.empty() ? folder : workdir, spec);
  }
  ApplyJobFlags(invocation, spec);
  return spec;
}

void ApplyJobFlags(const Invocation& invocation, v1::JobSpec& spec) {
  std::error_code ignored;
  const fs::path workdir = invocation.Get<v1::JobInputSettings>().workdir();
  formats::ApplySettings(invocation.job_flags,
                         workdir.empty() ? fs::current_path(ignored) : workdir, spec);
}

v1::ValidateJobResponse ValidateHere(const v1::JobSpec& spec, const Invocation& invocation,
                                     Destination destination) {
  const bool here = destination == Destination::kThisMachine;
  const v1::Plan draft = features::Resolve(spec).plan;
  v1::Facts facts = formats::ReadFacts(
      draft.args(), here ? formats::MissingFiles::kError : formats::MissingFiles::kUnknown);
  facts.MergeFrom(agent::MachineFacts(agent::UsableCores(), draft.world_size()));

  const auto& memory = invocation.Get<v1::MemorySettings>();
  int64_t limit = here ? agent::UsableMemoryBytes() / draft.world_size() : INT64_MAX;
  if (memory.has_memory_per_rank()) limit = memory.memory_per_rank();
  return features::ResolveWithin(spec, facts, limit).ToResponse();
}

std::string DiagnosticLine(const v1::Diagnostic& diagnostic) {
  return absl::StrCat(absl::AsciiStrToLower(v1::Diagnostic::Severity_Name(diagnostic.severity())),
                      ": ", Printable(diagnostic.message()));
}

bool ReportBeforeLaunch(const v1::ValidateJobResponse& validation, bool json) {
  for (const v1::Diagnostic& diagnostic : validation.diagnostics()) {
    PrintErrorLine(DiagnosticLine(diagnostic));
  }
  if (!validation.valid() && json) PrintJson(validation);
  return validation.valid();
}

absl::StatusOr<ExitStatus> SubmitAndPrint(const Client& client, const v1::JobSpec& spec,
                                          const Invocation& invocation) {
  // The submission's own answer has no warnings, and room for only so many errors.
  ABSL_ASSIGN_OR_RETURN(const v1::ValidateJobResponse validation, client.Validate(spec));
  if (!ReportBeforeLaunch(validation, invocation.json())) return kRefused;
  ABSL_ASSIGN_OR_RETURN(
      const v1::Job job,
      client.Submit(spec, invocation.Get<v1::SubmitSettings>().idempotency_key()));
  invocation.json() ? PrintJson(job) : PrintLine(job.job_id());
  return kDone;
}

}  // namespace ballast::cli
