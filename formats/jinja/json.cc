#include "formats/jinja/json.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"

namespace ballast::jinja {

namespace {

class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  const Value& result() const { return open_.front().items.front(); }

  bool null() override { return Add(Value::None()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Int(value)); }
  bool number_unsigned(uint64_t value) override {
    return Add(std::in_range<int64_t>(value) ? Value::Int(static_cast<int64_t>(value))
                                             : Value::Float(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) override {
    return Add(Value::Float(value));
  }
  bool string(std::string& text) override { return Add(Value::String(text)); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool key(std::string& text) override { return string(text); }
  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t /*size*/) override {
    if (std::ssize(open_) > kMaxDepth) throw Error("a value is nested too deeply");
    open_.emplace_back();
    return true;
  }
  bool end_array() override { return Add(Value::List(Close())); }
  bool end_object() override {
    const Value::Items flat = Close();
    Value::Entries entries;
    for (size_t i = 0; i < flat.size(); i += 2) entries.emplace_back(flat[i], flat[i + 1]);
    return Add(Value::Dict(std::move(entries)));
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  // An array, or an object's keys and values in turn.
  struct Open {
    Value::Items items;
    int64_t bytes = 0;
  };

  bool Add(Value value) {
    CheckSize(open_.back().bytes += value.bytes());
    open_.back().items.push_back(std::move(value));
    return true;
  }

  Value::Items Close() {
    Value::Items items = std::move(open_.back().items);
    open_.pop_back();
    return items;
  }

  std::vector<Open> open_ = std::vector<Open>(1);
};

}  // namespace

absl::StatusOr<Value> ParseJson(std::string_view text) try {
  ValueBuilder builder;
  if (!nlohmann::json::sax_parse(text, &builder)) return absl::InvalidArgumentError("not JSON");
  return builder.result();
} catch (const Error& error) {
  return absl::OutOfRangeError(error.what());
}

}  // namespace ballast::jinja
