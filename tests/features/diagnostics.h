#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "features/resolve.h"

namespace ballast::features {

inline constexpr auto kError = v1::Diagnostic::ERROR;
inline constexpr auto kWarning = v1::Diagnostic::WARNING;
inline constexpr auto kNote = v1::Diagnostic::NOTE;

// Returns each diagnostic of one severity as its flags joined by "+". It leaves out the warning
// that a job never saves, which nearly every test job would get.
inline std::vector<std::string> Named(const Resolution& resolution,
                                      v1::Diagnostic::Severity severity) {
  std::vector<std::string> named;
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
    const bool never_saves = diagnostic.message().starts_with("The job never saves");
    if (diagnostic.severity() == severity && !never_saves)
      named.push_back(absl::StrJoin(diagnostic.flags(), "+"));
  }
  return named;
}

}  // namespace ballast::features
