#include "formats/jinja/globals.h"

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/text.h"
#include "formats/jinja/print.h"

namespace ballast::jinja {

namespace {

Value Range(const Arguments& in) {
  constexpr int64_t kMaxItems = 100'000;  // Jinja's sandbox has the same limit.
  const bool has_start = in.positional.size() > 1;
  const int64_t stop = in.Get(has_start ? 1 : 0).integer();
  const int64_t step = in.Get(2, "", Value::Int(1)).integer();
  Value::Items items;
  for (int64_t i = has_start ? in.Get(0).integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (std::ssize(items) == kMaxItems) throw Error("a range has more than 100,000 items");
    items.push_back(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::List(std::move(items));
}

Value MakeDict(const Arguments& in) {
  const Value first = in.Get(0, "", Value::Dict({}));
  if (!first.is(Value::Kind::kDict))
    throw Error(absl::StrCat(first.Described(), " is used as a dictionary"));
  in.budget.Spend(first.bytes() / kBytesPerStep);
  Value::Entries entries;
  for (size_t i = 0; i < first.keys().size(); ++i)
    entries.emplace_back(first.keys()[i], first.items()[i]);
  for (const auto& [name, value] : in.named) entries.emplace_back(Value::String(name), value);
  return Value::Dict(std::move(entries));
}

Value Strftime(absl::CivilDay today, const Arguments& in) {
  const std::string format = in.Get(0).text();
  // A field's width could make the result any size.
  if (format.size() > 256 || format.find_first_of("0123456789") != std::string::npos)
    throw Error(absl::StrCat("the date format ", Quoted(format), " is not supported"));
  return Value::String(
      absl::FormatTime(format, absl::FromCivil(today, absl::UTCTimeZone()), absl::UTCTimeZone()));
}

}  // namespace

Value FindGlobal(std::string_view name, absl::CivilDay today,
                 std::deque<Value::Variables>& namespaces) {
  if (name == "range") return Value::Function(Range);
  if (name == "dict") return Value::Function(MakeDict);
  if (name == "strftime_now") return Value::Function(std::bind_front(Strftime, today));
  if (name == "raise_exception") {
    return Value::Function([](const Arguments& in) -> Value {
      throw Error(absl::StrCat("it says \"", Shortened(ToText(in.Get(0)), 300), "\""));
    });
  }
  if (name != "namespace") return Value::Undefined(name);
  return Value::Function([&namespaces](const Arguments& in) {
    const Value dict = MakeDict(in);
    Value::Variables& variables = namespaces.emplace_back();
    for (size_t i = 0; i < dict.keys().size(); ++i)
      variables[dict.keys()[i].text()] = dict.items()[i];
    return Value::Namespace(&variables);
  });
}

}  // namespace ballast::jinja
