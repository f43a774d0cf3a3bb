#pragma once

#include "absl/status/statusor.h"
#include "ballast/v1/coordinator.pb.h"
#include "cli/client.h"
#include "cli/command.h"

// What `validate`, `run` and `submit` share.
namespace ballast::cli {

// The JOB file, if there is one, under the flags. Its paths are absolute.
absl::StatusOr<v1::JobSpec> ReadJob(const Invocation& invocation);

// The command line's job flags alone, over those of `spec`.
void ApplyJobFlags(const Invocation& invocation, v1::JobSpec& spec);

// Whether the job is about to run on this machine, whose files and memory must then do.
enum class Destination { kAnywhere, kThisMachine };

// Resolves the job with what this machine can tell, under the --memory-per-rank option.
v1::ValidateJobResponse ValidateHere(const v1::JobSpec& spec, const Invocation& invocation,
                                     Destination destination);

std::string DiagnosticLine(const v1::Diagnostic& diagnostic);

// Prints the diagnostics on standard error, and returns whether the job may go on.
// Under --json a refusal is also printed as `validate` prints it.
bool ReportBeforeLaunch(const v1::ValidateJobResponse& validation, bool json);

// Prints the diagnostics, and then the new job's id unless it is refused.
absl::StatusOr<ExitStatus> SubmitAndPrint(const Client& client, const v1::JobSpec& spec,
                                          const Invocation& invocation);

}  // namespace ballast::cli
