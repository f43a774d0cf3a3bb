#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "ballast/v1/coordinator.pb.h"
#include "cli/client/client.h"
#include "cli/parsing/command.h"
#include "preflight/facts.h"

// What `validate`, `run` and `submit` share.
namespace ballast::cli {

// The JOB file, if there is one, under the flags. Its paths are absolute.
absl::StatusOr<v1::JobSpec> ReadJob(const Invocation& invocation);

// The command line's job flags alone, over those of `spec`. `spec_base` is where the relative paths
// of those counted from, if that is known.
void ApplyJobFlags(const Invocation& invocation, v1::JobSpec& spec,
                   const std::filesystem::path& spec_base = {});

// What this machine can tell of the job.
v1::Facts FactsHere(const v1::JobSpec& spec, preflight::MissingFiles missing);

// The --memory-per-rank option, if it is given.
std::optional<int64_t> MemoryPerRank(const Invocation& invocation);

std::string DiagnosticLine(const v1::Diagnostic& diagnostic);

// Prints the diagnostics on standard error, and returns whether the job may go on.
// Under --json a refusal is also printed as `validate` prints it.
bool ReportBeforeLaunch(const v1::ValidateJobResponse& validation, bool json);

// Prints the diagnostics, and then the new job's id unless it is refused.
absl::StatusOr<ExitStatus> SubmitAndPrint(const Client& client, const v1::JobSpec& spec,
                                          const Invocation& invocation);

}  // namespace ballast::cli
