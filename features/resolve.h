#pragma once

#include <span>
#include <string>
#include <vector>

#include "ballast/v1/coordinator.pb.h"
#include "features/registry.h"

namespace ballast::features {

struct Resolution {
  bool valid = false;
  // Errors come first, then warnings, then notes.
  std::vector<v1::Diagnostic> diagnostics;
  // The job, with its `extra_args` parsed and its defaults filled in.
  v1::JobSpec spec;
  // The plan of an invalid job has only `world_size` and `args`.
  v1::Plan plan;

  // The errors' messages in one text.
  std::string Errors() const;
  v1::ValidateJobResponse ToResponse() const;
};

// Checks a job against every rule, and turns a valid one into a plan. Empty facts are unknown ones.
// It is pure and thread-safe.
Resolution Resolve(const v1::JobSpec& spec, const v1::Facts& facts = {},
                   std::span<const Feature> features = Registry());

// The same, but the plan has no memory estimate, which takes most of the time for a large model.
Resolution ResolveWithoutMemory(const v1::JobSpec& spec, const v1::Facts& facts = {});

// The facts as the estimates take them: `threads-per-rank` replaces the machine's count. `spec` is
// that of a `Resolution`.
v1::Facts WithJobsThreads(const v1::JobSpec& spec, v1::Facts facts);

}  // namespace ballast::features
