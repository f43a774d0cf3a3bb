#include "cli/client/job_input.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/client/model_config.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "features/flags/other_flags.h"
#include "features/resolve.h"
#include "formats/files/text_file.h"
#include "formats/job/job_spec.h"
#include "formats/job/settings_file.h"
#include "formats/script/launch_script.h"
#include "plan/defaults.h"
#include "protocol/diagnostic.h"
#include "worker/agent/machine.h"

namespace ballast::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<formats::ScriptInput> ScriptInputOf(const Invocation& invocation,
                                                   const fs::path& folder) {
  formats::ScriptInput input{.arguments = invocation.script_arguments, .folder = folder};
  // The rest of the environment stays out, so that a script means one job wherever it is read.
  for (const char* name : {"HOME", "USER"}) {
    if (const char* value = std::getenv(name)) input.environment[name] = value;
  }
  for (const std::string& entry : invocation.Get<v1::JobInputSettings>().env()) {
    const size_t equals = entry.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--env cannot be %s. Write --env NAME=VALUE.", Quoted(entry)));
    }
    input.environment[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  for (const Setting& setting : invocation.job_flags) input.overridden.insert(setting.name);
  for (const std::string& name : invocation.Get<v1::JobInputSettings>().unset())
    input.overridden.insert(NormalizeFlagName(name));
  return input;
}

absl::Status ApplyScript(const Invocation& invocation, const fs::path& file, const fs::path& folder,
                         JobInput& input) {
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        formats::ReadTextFile(file, formats::kMaxScriptBytes));
  ABSL_ASSIGN_OR_RETURN(const formats::ScriptInput script, ScriptInputOf(invocation, folder));
  ABSL_ASSIGN_OR_RETURN(formats::ScriptJob job, formats::ReadLaunchScript(file, text, script));
  formats::ApplySettings(job.settings, job.folder, input.spec);
  input.diagnostics = std::move(job.diagnostics);
  return ApplyJobFlags(invocation, input.spec, job.folder);
}

bool IsScript(const fs::path& file) {
  std::error_code ignored;
  // A pipe can be read only once.
  const bool can_look = fs::is_regular_file(file, ignored);
  return formats::IsLaunchScript(
      file, can_look ? formats::ReadTextFile(file, formats::kMaxScriptBytes).value_or("") : "");
}

absl::Status ReadInto(const Invocation& invocation, JobInput& input) {
  std::error_code ignored;
  const fs::path here = fs::current_path(ignored);
  const auto& options = invocation.Get<v1::JobInputSettings>();
  const fs::path workdir = options.workdir();
  v1::JobSpec& spec = input.spec;
  if (const passwd* account = getpwuid(geteuid())) spec.set_user(Printable(account->pw_name));

  fs::path file_base;
  const fs::path config =
      invocation.operands.empty() ? fs::path() : ModelConfigAt(invocation.operands.front());
  if (!invocation.operands.empty() && config.empty()) {
    const fs::path file = invocation.operands.front();
    spec.set_name(Printable(file.stem().string()));
    if (IsScript(file))
      return ApplyScript(invocation, file, workdir.empty() ? here : workdir, input);
    ABSL_ASSIGN_OR_RETURN(const std::vector<Setting> settings, formats::ReadSettingsFile(file));
    // A pipe, such as /dev/stdin, has no folder of its own.
    const fs::path folder = fs::is_regular_file(file, ignored) ? (here / file).parent_path() : here;
    file_base = workdir.empty() ? folder : workdir;
    formats::ApplySettings(settings, file_base, spec);
  }
  if (!invocation.script_arguments.empty() || !options.env().empty()) {
    return absl::InvalidArgumentError(
        "--env and the words after `--` are for a launch script, and JOB is not one. Remove them, "
        "or name the script before them.");
  }
  ABSL_RETURN_IF_ERROR(ApplyJobFlags(invocation, spec, file_base));
  return config.empty() ? absl::OkStatus() : TakeArchitecture(config, input);
}

}  // namespace

v1::ValidateJobResponse JobInput::Prepended(v1::ValidateJobResponse validation) const {
  std::vector<v1::Diagnostic> all = diagnostics;
  all.insert(all.end(), validation.diagnostics().begin(), validation.diagnostics().end());
  std::ranges::stable_sort(all, {}, &v1::Diagnostic::severity);
  validation.mutable_diagnostics()->Assign(all.begin(), all.end());
  return validation;
}

absl::StatusOr<JobInput> ReadJob(const Invocation& invocation, bool needs_weights) {
  JobInput input;
  absl::Status status = ReadInto(invocation, input);
  if (invocation.Get<v1::JobInputSettings>().allow_missing_weights()) needs_weights = false;
  if (status.ok() && !needs_weights && LoadsOnlyConfig(input.spec))
    status = TakeArchitectureOfLoad(input);
  const int64_t errors =
      std::ranges::count(input.diagnostics, v1::Diagnostic::ERROR, &v1::Diagnostic::severity);
  if (status.ok() && errors == 0) return input;
  // Only the input's diagnostics are reported. Most of the job's own would merely be about the
  // flags that could not be read.
  v1::ValidateJobResponse report;
  if (status.ok()) {
    const v1::Plan draft = features::Resolve(input.spec).plan;
    report.mutable_plan()->set_world_size(draft.world_size());
    *report.mutable_plan()->mutable_args() = draft.args();
    status = absl::InvalidArgumentError(
        absl::StrCat("The script is refused: ", Plural(errors, "error"), "."));
  } else {
    *report.add_diagnostics() = MakeDiagnostic(v1::Diagnostic::ERROR, {}, status.message());
  }
  for (const v1::Diagnostic& diagnostic : input.diagnostics)
    PrintErrorLine(DiagnosticLine(diagnostic));
  if (invocation.json()) PrintJson(input.Prepended(report));
  return status;
}

absl::Status ApplyJobFlags(const Invocation& invocation, v1::JobSpec& spec,
                           const fs::path& spec_base) {
  for (const std::string& word : invocation.Get<v1::JobInputSettings>().unset()) {
    if (formats::UnsetFlag(NormalizeFlagName(word), spec) ||
        features::OtherFlags().contains(NormalizeFlagName(word)))
      continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("--unset %s names no flag. Check its spelling.", Quoted(word)));
  }
  std::error_code ignored;
  const fs::path workdir = invocation.Get<v1::JobInputSettings>().workdir();
  const fs::path base = workdir.empty() ? fs::current_path(ignored) : workdir;
  formats::ApplySettings(invocation.job_flags, base, spec);

  // The default folder of profiler traces is a relative path. It is resolved as if it had been
  // written in the same place as --profile.
  const v1::Args& args = spec.args();
  const bool has_folder = !args.profile_save_path().empty() || !args.tensorboard_dir().empty() ||
                          spec.extra_args().contains("profile-save-path") ||
                          spec.extra_args().contains("tensorboard-dir");
  if (!args.profile() || has_folder) return absl::OkStatus();
  const bool is_flag = std::ranges::count(invocation.job_flags, "profile", &Setting::name) > 0;
  spec.mutable_args()->set_profile_save_path(
      ((is_flag || spec_base.empty() ? base : spec_base) / plan::kDefaultProfileFolder).string());
  return absl::OkStatus();
}

v1::Facts ReadLocalFacts(const v1::JobSpec& spec, preflight::MissingFiles missing) {
  const v1::Plan draft = features::ResolveWithoutMemory(spec).plan;
  v1::Facts facts = preflight::ReadFacts(draft.args(), missing);
  facts.MergeFrom(agent::MachineFacts(agent::UsableCores(), draft.world_size()));
  return facts;
}

std::optional<int64_t> MemoryPerRank(const Invocation& invocation) {
  const auto& memory = invocation.Get<v1::MemorySettings>();
  return memory.has_memory_per_rank() ? std::optional(memory.memory_per_rank()) : std::nullopt;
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

absl::StatusOr<ExitStatus> SubmitAndPrint(const Client& client, const JobInput& input,
                                          const Invocation& invocation) {
  const v1::JobSpec& spec = input.spec;
  client.AwaitCoordinator();
  // The job is validated first, because SubmitJob returns no warnings and truncates its errors.
  ABSL_ASSIGN_OR_RETURN(const v1::ValidateJobResponse validation, client.Validate(spec));
  if (!ReportBeforeLaunch(input.Prepended(validation), invocation.json())) return kRefused;
  ABSL_ASSIGN_OR_RETURN(const v1::Job job,
                        client.Submit(spec, invocation.Get<v1::SubmitSettings>().idempotency_key(),
                                      input.resumed_from));
  invocation.json() ? PrintJson(job) : PrintLine(job.job_id());
  return kDone;
}

}  // namespace ballast::cli
