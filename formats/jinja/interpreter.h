#pragma once

#include <deque>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "formats/jinja/template.h"

namespace ballast::jinja {

// One rendering of a template. Faults are thrown as `Error`.
class Interpreter {
 public:
  explicit Interpreter(const RenderOptions& options);

  Rendering Run(const Body& body);
  // The line of the statement that was run last.
  int line() const { return line_; }

 private:
  // The variables of the template, or of one pass of a loop, a block or a macro.
  struct Scope {
    std::shared_ptr<Scope> parent;
    Value::Variables variables;
  };
  enum class Flow { kNext, kBreak, kContinue };

  // Runs `work` in a new scope within `parent`.
  void InScope(std::shared_ptr<Scope> parent, absl::FunctionRef<void()> work);
  // Returns what the body writes, which does not reach the output.
  Value Capture(const Body& body);
  Flow Execute(const Body& body);
  Flow Execute(const Statement& statement);
  Flow ExecuteFor(const Statement& loop);
  void ExecuteGeneration(const Statement& block);
  void Assign(const Expression& target, const Value& value);
  Value MakeMacro(const Statement& macro);
  int WatchedIndex(const Value& item) const;

  Value Evaluate(const Expression& node);
  Value EvaluateAccess(const Expression& node);
  Value EvaluateContainer(const Expression& node);
  bool EvaluateComparison(const Expression& node);
  Arguments ArgumentsOf(const Expression& call);
  Value Lookup(const std::string& name);
  // Pays for a value that has just been built.
  Value Paid(Value value);

  const RenderOptions& options_;
  Budget budget_;
  std::deque<Value::Variables> namespaces_;
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
  Rendering rendering_;
  std::string* output_ = &rendering_.text;
  int item_ = -1;  // The watched item of the innermost loop that has one.
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace ballast::jinja
