#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/jinja/builtins.h"
#include "formats/jinja/operators.h"

namespace ballast::jinja {

bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments) {
  using enum Value::Kind;
  static const std::map<std::string_view, Value::Kind> kinds = {
      {"undefined", kUndefined}, {"none", kNone},     {"boolean", kBool}, {"integer", kInt},
      {"float", kFloat},         {"string", kString}, {"mapping", kDict}, {"callable", kFunction}};
  static const std::map<std::string_view, std::string_view> comparisons = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},
      {"lt", "<"},  {"<", "<"},        {"le", "<="}, {"<=", "<="}, {"gt", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="}, {"in", "in"}};
  if (const auto kind = kinds.find(name); kind != kinds.end()) return input.is(kind->second);
  if (const auto comparison = comparisons.find(name); comparison != comparisons.end())
    return Compare(comparison->second, input, arguments.Get(0), arguments.budget);
  if (name == "defined") return !input.is(kUndefined);
  if (name == "number") return input.is_number();
  if (name == "true" || name == "false") return input.IsSameObject(Value::Bool(name == "true"));
  if (name == "sameas") return input.IsSameObject(arguments.Get(0));
  if (name == "odd" || name == "even") return (input.integer() % 2 != 0) == (name == "odd");
  if (name == "iterable" || name == "sequence") {
    if (input.flavor() == Value::Flavor::kGenerator) return name == "iterable";
    return input.is_string() || input.is(kList) || input.is(kDict) || input.is(kUndefined);
  }
  throw Error(absl::StrCat("the test ", Quoted(name), " is not supported"));
}

}  // namespace ballast::jinja
