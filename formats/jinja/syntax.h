#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/jinja/value.h"

namespace ballast::jinja {

struct Expression {
  enum class Kind {
    kLiteral,      // `value`
    kName,         // `name`
    kList,         // [operands...]
    kTuple,        // (operands...)
    kDict,         // The operands are keys and values in turn.
    kAttribute,    // operand.name, with the name in `value` too
    kItem,         // operand[operand]
    kSlice,        // operand[operand:operand:operand]
    kCall,         // operand(operands...)
    kFilter,       // operand | name(operands...)
    kTest,         // operand is name(operands...)
    kNot,          // not operand
    kAnd,          // operand and operand
    kOr,           // operand or operand
    kBinary,       // operand name operand
    kComparison,   // operand labels[0] operand labels[1] operand ...
    kConditional,  // operand if operand else operand
  };

  Kind kind = Kind::kLiteral;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  // For a call, a filter or a test, the names of the last so many operands, or "**".
  std::vector<std::string> labels;
  int depth = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Kind {
    kOutput,      // {{ expressions[0] }}, or text
    kIf,          // A body for each expression, and then that of `else`.
    kFor,         // for expressions[0] in expressions[1] if expressions[2], and `else`
    kSet,         // set expressions[0] = expressions[1]
    kSetBlock,    // set expressions[0], to its body
    kMacro,       // names[0](names[1] = expressions[0], ...)
    kGeneration,  // transformers' mark for an assistant's answer
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kOutput;
  int line = 1;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
  std::vector<std::string> names;
};

// After an error, `line` says where it is.
Body Parse(std::string_view source, int& line);

}  // namespace ballast::jinja
