#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/megatron/pickle.h"

namespace ballast::megatron {

// The `argparse.Namespace` of the job that saved a checkpoint. Names have underscores, as there. It
// refers to the pickle, which must outlive it.
class SavedArgs {
 public:
  explicit SavedArgs(const Value& args);

  bool empty() const { return values_.empty(); }
  // Whether the saving release had such an argument, even if its value is None.
  bool Knows(std::string_view name) const { return values_.contains(name); }
  const Value& operator[](std::string_view name) const;

  // Python's truth value.
  bool IsOn(std::string_view name) const;
  // These give `otherwise` for a value that is no such number.
  int64_t Count(std::string_view name, int64_t otherwise) const;
  double Number(std::string_view name, double otherwise) const;

  // The value as it would be typed: a word for each element of a list, and none for None. Nothing
  // if it is not made of numbers, texts and switches, or is longer than any real one.
  std::optional<std::vector<std::string>> Words(std::string_view name) const;
  // The words, joined by spaces.
  std::string Text(std::string_view name) const;
  // Returns "--name value", for a message.
  std::string Shown(std::string_view name) const;

 private:
  std::map<std::string_view, const Value*> values_;
};

}  // namespace ballast::megatron
