#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/jinja/limits.h"

namespace ballast::jinja {

struct Arguments;

// One of Python's values, as Jinja's immutable sandbox sees it. Only a namespace can change, so
// copies share their content, and threads may share a value.
class Value {
 public:
  enum class Kind {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kList,
    kDict,
    kNamespace,
    kFunction,
    kLoop,
  };
  // Python's types that differ from a plain list or string in a few places only.
  enum class Flavor { kPlain, kTuple, kGenerator, kMarkup };
  using Items = std::vector<Value>;
  using Entries = std::vector<std::pair<Value, Value>>;
  using Variables = std::map<std::string, Value, std::less<>>;
  using Callable = std::function<Value(const Arguments&)>;

  Value() = default;
  // `name` is what was looked for, for the message if the value is used.
  static Value Undefined(std::string_view name);
  static Value None() { return {Kind::kNone, 0}; }
  static Value Bool(bool value) { return {Kind::kBool, value ? 1 : 0}; }
  static Value Int(int64_t value) { return {Kind::kInt, value}; }
  static Value Float(double value) { return {Kind::kFloat, std::bit_cast<int64_t>(value)}; }
  static Value String(std::string_view text, Flavor flavor = Flavor::kPlain);
  static Value List(Items items, Flavor flavor = Flavor::kPlain);
  // Of two entries with the same key, the later value takes the earlier place.
  static Value Dict(Entries entries);
  // The rendering owns `variables`, so a namespace that holds itself is still freed.
  static Value Namespace(Variables* variables);
  // `bound` is the value that `call` has captured, if any.
  static Value Function(Callable call, const Value& bound = None());
  // The `loop` variable at one index of a list.
  static Value Loop(const Value& list, int64_t index);

  Kind kind() const { return kind_; }
  Flavor flavor() const { return content().flavor; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_string() const { return is(Kind::kString); }
  bool is_integer() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool is_absent() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  // Python's `bool(value)`.
  explicit operator bool() const;

  // These three throw if the value is of another kind.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  // A list's items, or a dictionary's values. They are empty for any other kind.
  const Items& items() const { return content().items; }
  const Items& keys() const { return content().keys; }
  Variables& variables() const { return *content().variables; }
  const Callable& callable() const { return content().callable; }
  int64_t loop_index() const { return number_; }

  // A dictionary's entry. It is undefined if there is none, or this is no dictionary.
  Value Find(const Value& key) const;
  Value operator[](std::string_view key) const { return Find(String(key)); }

  // The size with all that it holds. No operation on the value costs more.
  int64_t bytes() const { return kBytesPerStep + content().bytes; }
  // The cost of one pass over its own text or items.
  int64_t steps() const { return std::ssize(content().text) / kBytesPerStep + std::ssize(items()); }
  bool IsSameObject(const Value& other) const {
    return kind_ == other.kind_ && number_ == other.number_ && content_ == other.content_;
  }
  // Python's `==`.
  bool operator==(const Value& other) const;

  // Such as "a string", or "'x', which is undefined,".
  std::string Described() const;

 private:
  struct Content {
    Flavor flavor = Flavor::kPlain;
    int depth = 0;
    int64_t bytes = 0;
    std::string text;
    Items items;
    Items keys;
    std::map<std::string, size_t> index;  // Where each of a dictionary's keys is.
    Variables* variables = nullptr;
    Callable callable;
  };

  Value(Kind kind, int64_t number) : kind_(kind), number_(number) {}
  Value(Kind kind, Content content);
  const Content& content() const;

  Kind kind_ = Kind::kUndefined;
  int64_t number_ = 0;
  std::shared_ptr<const Content> content_;
};

// What a function, method, filter or test is called with.
struct Arguments {
  Budget& budget;
  Value::Items positional;
  std::vector<std::pair<std::string, Value>> named;

  // The argument at that position or of that name. It is `otherwise` if there is none.
  Value Get(size_t position, std::string_view name = "", const Value& otherwise = {}) const;
};

}  // namespace ballast::jinja
