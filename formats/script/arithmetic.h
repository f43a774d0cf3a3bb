#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace ballast::formats::script {

// How an expression reaches its variables. A name may end in an [index].
struct ArithmeticVariables {
  std::function<std::optional<int64_t>(const std::string& name)> get;
  std::function<void(const std::string& name, std::optional<int64_t> value)> set;
};

// The value of $(( expression )) as bash computes it, in 64 bits that wrap. There is none if the
// expression is malformed, divides by zero or reads a variable whose value is unknown.
std::optional<int64_t> Calculate(std::string_view expression, const ArithmeticVariables& variables);

}  // namespace ballast::formats::script
