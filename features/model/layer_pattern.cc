#include "features/model/layer_pattern.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace ballast::features {
namespace {

using Pattern = std::vector<bool>;

// These limits are far beyond any model, yet keep any text quick to parse and shallow on the stack.
constexpr size_t kMaxPatternLength = 1 << 14;
constexpr int kMaxPatternDepth = 16;

// A recursive-descent parser for sums and products of Python lists. After a syntax error its
// partial results are arbitrary, and `Parse` returns nothing.
class PatternParser {
 public:
  explicit PatternParser(std::string_view text) : rest_(text) {}

  std::optional<Pattern> Parse() {
    Pattern pattern = Sum(0);
    if (failed_ || !absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return pattern;
  }

 private:
  Pattern Sum(int depth) {
    Pattern sum;
    do {
      Append(Product(depth), 1, sum);
    } while (!failed_ && Take("+"));
    return sum;
  }

  Pattern Product(int depth) {
    const std::optional<size_t> times = Number();
    if (times) Expect("*");
    Pattern product;
    Append(List(depth), times.value_or(1), product);
    while (!failed_ && Take("*")) {
      Append(std::exchange(product, {}), Number().value_or(kMaxPatternLength + 1), product);
    }
    return product;
  }

  Pattern List(int depth) {
    Pattern list;
    if (depth < kMaxPatternDepth && Take("(")) {
      list = Sum(depth + 1);
      Expect(")");
      return list;
    }
    Expect("[");
    while (const std::optional<size_t> value = Number()) {
      failed_ |= *value > 1;
      list.push_back(*value == 1);
      Take(",");
    }
    Expect("]");
    return list;
  }

  void Append(const Pattern& part, size_t times, Pattern& whole) {
    failed_ |= times > kMaxPatternLength || whole.size() + part.size() * times > kMaxPatternLength;
    for (size_t i = 0; !failed_ && i < times; ++i)
      whole.insert(whole.end(), part.begin(), part.end());
  }

  std::optional<size_t> Number() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    size_t value = 0;
    if (!absl::SimpleAtoi(digits, &value)) return std::nullopt;
    rest_.remove_prefix(digits.size());
    return value;
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Expect(std::string_view token) { failed_ |= !Take(token); }

  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace

absl::StatusOr<Pattern> ParseLayerList(std::string_view text, int layers) {
  // A YAML list arrives as its items alone.
  const bool bare = text.find('[') == std::string_view::npos;
  std::optional<Pattern> pattern =
      PatternParser(bare ? absl::StrCat("[", text, "]") : std::string(text)).Parse();
  if (!pattern) {
    return absl::InvalidArgumentError(
        "cannot be read. Give N for every N-th layer, or a 0 or 1 for each, such as [0]*1+[1]*3.");
  }
  if (std::ssize(*pattern) != layers) {
    return absl::InvalidArgumentError(
        absl::StrFormat("lists %d layers, and --num-layers is %d. Give each layer a 0 or 1.",
                        pattern->size(), layers));
  }
  return *std::move(pattern);
}

absl::StatusOr<Pattern> ParseLayerPattern(std::string_view text, int layers) {
  if (int period = 0; absl::SimpleAtoi(text, &period) && (period > 0 || period == -1)) {
    Pattern pattern(layers);
    for (int layer = 0; layer < layers; ++layer) pattern[layer] = layer % period == 0;
    return pattern;
  }
  absl::StatusOr<Pattern> pattern = ParseLayerList(text, layers);
  if (!pattern.ok() || std::ranges::count(*pattern, true) > 0) return pattern;
  return absl::InvalidArgumentError(
      "gives no layer experts. Make one 1, or remove --num-experts for a dense model.");
}

}  // namespace ballast::features
