#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace ballast::formats {

// Rewrites a pattern of Oniguruma, which `tokenizers` uses, so that it means the same to PCRE2.
// Syntax that is not known to mean the same is refused, with a message such as "it uses \h".
// `is_script` says whether a property's name is that of a Unicode script.
absl::StatusOr<std::string> OnigurumaToPcre2(std::string_view pattern,
                                             absl::FunctionRef<bool(const std::string&)> is_script);

}  // namespace ballast::formats
