#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ballast/v1/plan.pb.h"

namespace ballast {

// `message` names the cause and then the fix. `flags` are those involved, without leading dashes.
inline v1::Diagnostic MakeDiagnostic(v1::Diagnostic::Severity severity,
                                     const std::vector<std::string>& flags,
                                     std::string_view message) {
  v1::Diagnostic diagnostic;
  diagnostic.set_severity(severity);
  diagnostic.mutable_flags()->Assign(flags.begin(), flags.end());
  diagnostic.set_message(message);
  return diagnostic;
}

}  // namespace ballast
