#include <algorithm>

#include "absl/status/status_macros.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "formats/job/job_spec.h"
#include "google/protobuf/json/json.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunConvert(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(JobInput input, ReadJob(invocation));
  for (const v1::Diagnostic& warning : input.diagnostics) PrintErrorLine(DiagnosticLine(warning));
  v1::JobSpec& spec = input.spec;
  // Somebody else may submit the file, so it names no user unless --user was given.
  if (std::ranges::count(invocation.job_flags, "user", &Setting::name) == 0) spec.clear_user();
  if (!invocation.json()) {
    PrintLine(formats::JobFileText(spec));
    return kDone;
  }
  // `PrintJson` would also print empty lists, which a job file reads as flags without values.
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(spec, &json, options));
  PrintLine(json);
  return kDone;
}

}  // namespace

Command ConvertCommand() {
  return {.name = "convert",
          .summary = "Prints a launch script's job, or any other, as a YAML job file.",
          .example = "pretrain.sh > job.yaml",
          .operand = Operand::kJob,
          .options = {v1::JobInputSettings::descriptor()},
          .run = RunConvert};
}

}  // namespace ballast::cli
