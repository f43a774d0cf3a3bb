#include <algorithm>

#include "absl/status/status_macros.h"
#include "cli/client/job_input.h"
#include "cli/display/output.h"
#include "cli/parsing/command.h"
#include "formats/job/job_spec.h"
#include "google/protobuf/json/json.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(v1::JobSpec spec, ReadJob(invocation));
  // The file may be for somebody else to start.
  if (std::ranges::count(invocation.job_flags, "user", &Setting::name) == 0) spec.clear_user();
  if (!invocation.json()) {
    PrintLine(formats::JobFileText(spec));
    return kDone;
  }
  // Not `PrintJson`, whose empty lists a job file would take for flags without values.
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
          .operand = Operand::kJob,
          .options = {v1::JobInputSettings::descriptor()},
          .run = Run};
}

}  // namespace ballast::cli
