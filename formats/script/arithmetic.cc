#include "formats/script/arithmetic.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "formats/script/syntax.h"

namespace ballast::formats::script {
namespace {

using Number = std::optional<int64_t>;

constexpr int kMaxArithmeticDepth = 64;
constexpr int kPowerLevel = 11;
// Each operator is listed before its own prefixes, so that the longest one matches.
constexpr std::array<std::pair<std::string_view, int>, 19> kLevels = {{{"||", 1},
                                                                       {"&&", 2},
                                                                       {"|", 3},
                                                                       {"^", 4},
                                                                       {"&", 5},
                                                                       {"==", 6},
                                                                       {"!=", 6},
                                                                       {"<<", 8},
                                                                       {">>", 8},
                                                                       {"<=", 7},
                                                                       {">=", 7},
                                                                       {"<", 7},
                                                                       {">", 7},
                                                                       {"+", 9},
                                                                       {"-", 9},
                                                                       {"**", kPowerLevel},
                                                                       {"*", 10},
                                                                       {"/", 10},
                                                                       {"%", 10}}};

Number Power(uint64_t base, int64_t exponent) {
  if (exponent < 0) return std::nullopt;
  uint64_t result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

Number Apply(std::string_view sign, Number left, Number right) {
  if (sign == "||" && left && *left != 0) return 1;
  if (sign == "&&" && left == 0) return 0;
  if (!left || !right) return std::nullopt;
  const int64_t a = *left;
  const int64_t b = *right;
  const uint64_t wrapping = a;
  if (sign == "+") return wrapping + b;
  if (sign == "-") return wrapping - b;
  if (sign == "*") return wrapping * b;
  if (sign == "**") return Power(a, b);
  if (sign == "/" || sign == "%") {
    if (b == 0) return std::nullopt;
    if (b == -1) return sign == "/" ? -wrapping : 0;
    return sign == "/" ? a / b : a % b;
  }
  if (sign == "<<") return wrapping << (b & 63);
  if (sign == ">>") return a >> (b & 63);
  if (sign == "|") return a | b;
  if (sign == "^") return a ^ b;
  if (sign == "&") return a & b;
  if (sign == "||" || sign == "&&") return b != 0;
  if (sign == "!=") return a != b;
  if (a == b) return sign.ends_with('=');
  return sign.starts_with(a < b ? '<' : '>');
}

class Calculator {
 public:
  Calculator(std::string_view text, const ArithmeticVariables& variables)
      : rest_(text), variables_(variables) {}

  Number Whole() {
    if (Rest().empty()) return 0;
    const Number value = List();
    return Rest().empty() && !broken_ ? value : std::nullopt;
  }

 private:
  std::string_view Rest() { return rest_ = absl::StripLeadingAsciiWhitespace(rest_); }
  bool Take(std::string_view sign) { return !Rest().empty() && absl::ConsumePrefix(&rest_, sign); }

  Number Break() {
    broken_ = true;
    rest_ = {};
    return std::nullopt;
  }

  // An operand that is not chosen is read, but assigns nothing.
  template <typename Read>
  Number Nested(bool chosen, Read read) {
    const bool was_live = std::exchange(live_, live_ && chosen);
    const Number value = ++depth_ > kMaxArithmeticDepth ? Break() : read();
    --depth_;
    live_ = was_live;
    return value;
  }

  Number List() {
    Number value = Choice();
    while (Take(",")) value = Choice();
    return value;
  }

  Number Choice() {
    const Number condition = Binary(1);
    if (!Take("?")) return condition;
    const Number yes = Nested(condition != 0, [this] { return List(); });
    if (!Take(":")) return Break();
    const Number no = Nested(condition == 0, [this] { return Choice(); });
    if (!condition) return std::nullopt;
    return *condition != 0 ? yes : no;
  }

  Number Binary(int lowest) {
    Number left = Nested(true, [this] { return Unary(); });
    while (true) {
      const auto* found = std::ranges::find_if(
          kLevels, [this](const auto& entry) { return Rest().starts_with(entry.first); });
      if (found == kLevels.end() || found->second < lowest) return left;
      const std::string_view sign = found->first;
      const int next = found->second + (found->second == kPowerLevel ? 0 : 1);
      Take(sign);
      const bool decided = (sign == "&&" && left == 0) || (sign == "||" && left && *left != 0);
      left = Apply(sign, left, Nested(!decided, [&] { return Binary(next); }));
    }
  }

  Number Unary() {
    const auto operand = [this] { return Nested(true, [this] { return Unary(); }); };
    for (const std::string_view step : {"++", "--"}) {
      if (!Rest().starts_with(step) || NameLength(rest_.substr(2)) == 0) continue;
      Take(step);
      const std::string name = Name();
      return Set(name, Apply(step.substr(1), variables_.get(name), 1));
    }
    if (Take("+")) return operand();
    if (Take("-")) return Apply("-", 0, operand());
    if (Take("!")) return Apply("==", 0, operand());
    if (Take("~")) return Apply("^", -1, operand());
    if (Take("(")) {
      const Number value = List();
      return Take(")") ? value : Break();
    }
    return NameLength(Rest()) > 0 ? Variable() : Constant();
  }

  std::string Name() {
    size_t size = NameLength(rest_);
    if (rest_.substr(size).starts_with('[')) size = std::min(rest_.find(']'), rest_.size() - 1) + 1;
    return std::string(std::exchange(rest_, rest_.substr(size)).substr(0, size));
  }

  Number Set(const std::string& name, Number value) {
    if (live_) variables_.set(name, value);
    return value;
  }

  Number Variable() {
    const std::string name = Name();
    if (!Rest().starts_with("==") && Take("=")) return Set(name, Choice());
    const Number value = variables_.get(name);
    for (const std::string_view sign :
         {"+=", "-=", "*=", "/=", "%=", "|=", "&=", "^=", "<<=", ">>="}) {
      if (Take(sign)) return Set(name, Apply(sign.substr(0, sign.size() - 1), value, Choice()));
    }
    for (const std::string_view step : {"++", "--"}) {
      if (Take(step)) Set(name, Apply(step.substr(1), value, 1));
    }
    return value;
  }

  Number Constant() {
    int base = rest_.starts_with('0') ? 8 : 10;
    if (Take("0x") || Take("0X")) base = 16;
    if (Take("10#")) base = 10;
    uint64_t value = 0;
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), value, base);
    if (error != std::errc()) return Break();
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::string_view rest_;
  const ArithmeticVariables& variables_;
  int depth_ = 0;
  bool live_ = true;
  bool broken_ = false;
};

}  // namespace

std::optional<int64_t> Calculate(std::string_view expression,
                                 const ArithmeticVariables& variables) {
  return Calculator(expression, variables).Whole();
}

}  // namespace ballast::formats::script
