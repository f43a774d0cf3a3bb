#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "preflight/facts.h"

namespace ballast::preflight {

// Adds a diagnostic to `facts`.
void AddDiagnostic(v1::Diagnostic::Severity severity, const std::vector<std::string>& flags,
                   std::string_view message, v1::Facts& facts);

// How long a read is tried again after an error that may pass. A client does not wait.
inline double RetrySeconds(const v1::Args& args, MissingFiles missing) {
  return missing == MissingFiles::kError ? args.storage_retry_seconds() : 0;
}

// Adds the checkpoint or Hugging Face model that the job would start from, and any fault in its
// `load` and `save` folders. Returns that checkpoint's or model's path, or an empty one.
std::filesystem::path AddLoadFacts(const v1::Args& args, MissingFiles missing, v1::Facts& facts);

// Whether the job goes on from the step of the checkpoint in `facts`.
inline bool Resumes(const v1::Args& args, const v1::Facts& facts) {
  return facts.has_checkpoint() && (facts.is_rerun() || !args.finetune());
}

// If `load` is a PEFT folder, makes it `lora-load`, and its base model `load`.
v1::Args WithAdapterBase(v1::Args args, v1::Facts& facts);

// Returns `args`, completed by the flags that the loaded model supplies.
v1::Args WithModelFlags(const v1::Args& args, const v1::Facts& facts);

}  // namespace ballast::preflight
