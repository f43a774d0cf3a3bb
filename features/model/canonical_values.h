#pragma once

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features {

struct CanonicalValue {
  std::string key;    // Two jobs agree in a flag if their keys are equal.
  std::string shown;  // The value as a message gives it.
};

using CanonicalValues = std::map<std::string, CanonicalValue>;

// Returns the flags of `args` by name, in the form in which two jobs are compared. Two ways to say
// one thing give the same key. A flag is left out if it has no effect in this job, or if another
// flag's value already includes it. Any flag that needs neither rule has its plain value.
CanonicalValues CanonicalValuesOf(const v1::Args& args);

// Calls `visit` for each flag of these roles whose values differ. A flag that has an effect on one
// side only is skipped, because the flag that causes that differs too.
void ForEachDifference(const v1::Args& one, const v1::Args& other,
                       std::initializer_list<v1::FlagOptions::Role> roles,
                       absl::FunctionRef<void(const std::string& flag, const std::string& one_shown,
                                              const std::string& other_shown)>
                           visit);

}  // namespace ballast::features
