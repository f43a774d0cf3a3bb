#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace ballast::formats {

// A regular expression of a tokenizer.json, in Oniguruma's dialect. Thread-safe.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Compile(std::string_view expression);
  // The expression that matches this text alone.
  static std::string Escaped(std::string_view literal);

  // Visits the matches and what lies between them, in order. `text` must be UTF-8.
  absl::Status Divide(
      std::string_view text,
      absl::FunctionRef<absl::Status(std::string_view part, bool is_match)> visit) const;

 private:
  Pattern() = default;

  std::shared_ptr<pcre2_real_code_8> code_;
  bool jit_ = false;
};

}  // namespace ballast::formats
