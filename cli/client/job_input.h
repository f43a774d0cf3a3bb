#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/coordinator.pb.h"
#include "cli/client/client.h"
#include "cli/parsing/command.h"
#include "preflight/facts.h"

// What `validate`, `plan`, `run` and `submit` share.
namespace ballast::cli {

struct JobInput {
  v1::JobSpec spec;
  std::vector<v1::Diagnostic> diagnostics;  // About a launch script or a config.json.
  std::string resumed_from;                 // The id of the job that this one continues, if any.
  bool config_is_bf16 = false;  // A config.json gave the architecture, and names a 16-bit type.
  bool lacks_weights = false;   // `load` had only a config.json, and has been taken out.

  // Adds those diagnostics to a report on the job.
  v1::ValidateJobResponse Prepended(v1::ValidateJobResponse validation) const;
};

// Reads the JOB file, launch script or config.json, if there is one, and applies the command line's
// job flags over it. All paths in the result are absolute. If it fails under --json, it prints a
// report.
// `needs_weights` is false for a command that always acts as under --allow-missing-weights.
absl::StatusOr<JobInput> ReadJob(const Invocation& invocation, bool needs_weights = true);

// Applies the command line's --unset and job flags to those of `spec`. `spec_base` is the folder
// against which the relative paths in `spec` were resolved, or empty if that is unknown.
absl::Status ApplyJobFlags(const Invocation& invocation, v1::JobSpec& spec,
                           const std::filesystem::path& spec_base = {});

// Reads the facts that validation needs from the job's files and from this machine.
v1::Facts ReadLocalFacts(const v1::JobSpec& spec, preflight::MissingFiles missing);

// The --memory-per-rank option, if it is given.
std::optional<int64_t> MemoryPerRank(const Invocation& invocation);

// Formats a diagnostic with its severity, as in "error: ...".
std::string DiagnosticLine(const v1::Diagnostic& diagnostic);

// Prints the diagnostics on standard error, and returns whether the job may go on.
// Under --json a refusal is also printed as `validate` prints it.
bool ReportBeforeLaunch(const v1::ValidateJobResponse& validation, bool json);

// Prints the diagnostics, and then the new job's id unless it is refused.
absl::StatusOr<ExitStatus> SubmitAndPrint(const Client& client, const JobInput& input,
                                          const Invocation& invocation);

}  // namespace ballast::cli
