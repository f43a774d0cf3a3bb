#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

// Reads Python's pickles as inert records. A class or a function is only a name, and a call is only
// a record of that name and its arguments, so nothing is ever imported or run.
namespace ballast::megatron {

inline constexpr int64_t kMaxPickleBytes = 256 << 20;

// Values may be shared and may form cycles, so whatever walks them must bound its own depth. Asking
// for a part that a value lacks gives None.
struct Value {
  enum class Kind { kNone, kBool, kInteger, kReal, kText, kBytes, kList, kDict, kName, kObject };
  using Pair = std::pair<const Value*, const Value*>;

  static const Value& None();

  bool is_none() const { return kind == Kind::kNone; }
  // Whether it is the class or function of that name, or the result of calling it.
  bool Is(std::string_view module_name, std::string_view name) const;
  // An integer or a real number.
  std::optional<double> Number() const;
  // A whole number from 0 to 2^53, even if it was saved as a real one.
  std::optional<int64_t> Count() const;

  // An element of a list.
  const Value& At(size_t index) const;
  // An argument of the call that made an object.
  const Value& Argument(size_t index) const;
  // An entry of a record: a dict or an object with at most 128 entries or attributes.
  const Value& operator[](std::string_view key) const;
  // The keys and values of a dict of any size, in their order.
  std::vector<Pair> Entries() const;
  // The dict of an object's attributes.
  const Value& Attributes() const;

  Kind kind = Kind::kNone;
  int64_t integer = 0;  // It is 0 or 1 for kBool.
  double real = 0;
  // For kName and kObject, these name the class or function. A persistent id is an object without
  // a name, whose arguments are the id.
  std::string_view text;
  std::string_view module;
  // The elements of a list, tuple or set, or each key of a dict followed by its value.
  std::vector<const Value*> items;
  const Value* arguments = nullptr;
  const Value* state = nullptr;
};

// Owns a pickle's values, which stay where they are when it moves.
class Pickle {
 public:
  // Takes the binary protocols, 2 to 5. An error's message lacks its subject, as in "ends early".
  static absl::StatusOr<Pickle> Parse(std::string bytes);

  const Value& root() const { return *root_; }

 private:
  std::unique_ptr<std::string> bytes_;
  std::unique_ptr<std::deque<Value>> values_;
  const Value* root_ = &Value::None();
};

}  // namespace ballast::megatron
