#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "formats/script/unknowns.h"

namespace ballast::formats::script {

struct Variable {
  Words values;  // A scalar has one value.
  Words keys;    // Only an associative array has keys.
  bool is_array = false;
  bool is_associative = false;
  bool exported = false;

  bool operator==(const Variable&) const = default;
};

// All that a command can change. The arguments are the variable "@", the last exit status is "?",
// and what has been printed is ">".
struct State {
  enum Flow { kNext, kContinue, kBreak, kReturn, kExit };
  Flow flow = kNext;
  int64_t loops_to_leave = 0;  // For `break n` and `continue n`, this is n - 1.
  std::map<std::string, Variable> variables;

  // The approximate size, by which the cost of a copy is counted.
  int64_t Bytes() const;
};

// The words that both lists have, with opaque marks of `cause` where they differ.
Words MergeWords(const Words& a, const Words& b, const Unknown& cause, Unknowns& unknowns);

// Keeps of `state` what is also true of `other`: the two are the outcomes of a condition that
// cannot be known.
void Merge(State& state, const State& other, const Unknown& cause, Unknowns& unknowns);

}  // namespace ballast::formats::script
