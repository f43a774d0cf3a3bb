#include "formats/jinja/interpreter.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/jinja/builtins.h"
#include "formats/jinja/globals.h"
#include "formats/jinja/operators.h"
#include "formats/jinja/print.h"

namespace ballast::jinja {

Interpreter::Interpreter(const RenderOptions& options) : options_(options) {}

Rendering Interpreter::Run(const Body& body) {
  if (Execute(body) != Flow::kNext) throw Error("a break or continue is outside a loop");
  return std::move(rendering_);
}

void Interpreter::InScope(std::shared_ptr<Scope> parent, absl::FunctionRef<void()> work) {
  std::shared_ptr<Scope> outer = std::exchange(scope_, std::make_shared<Scope>());
  scope_->parent = std::move(parent);
  work();
  scope_ = std::move(outer);
}

Value Interpreter::Capture(const Body& body) {
  std::string text;
  std::string* const outer = std::exchange(output_, &text);
  Flow flow = Flow::kNext;
  InScope(scope_, [&] { flow = Execute(body); });
  output_ = outer;
  if (flow != Flow::kNext) throw Error("a break or continue is outside a loop");
  return Value::String(text);
}

Interpreter::Flow Interpreter::Execute(const Body& body) {
  const DepthGuard guard(depth_, kMaxCallDepth);
  budget_.Spend(1);
  for (const Statement& statement : body) {
    line_ = statement.line;
    if (const Flow flow = Execute(statement); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::Execute(const Statement& statement) {
  using enum Statement::Kind;
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.kind) {
    case kOutput: {
      const Value value = Evaluate(expressions[0]);
      budget_.Spend(value.bytes() / kBytesPerStep);
      CheckSize(std::ssize(*output_ += ToText(value)));
      break;
    }
    case kIf:
      for (size_t i = 0; i < statement.bodies.size(); ++i) {
        if (i == expressions.size() || Evaluate(expressions[i]))
          return Execute(statement.bodies[i]);
      }
      break;
    case kFor:
      return ExecuteFor(statement);
    case kSet:
      Assign(expressions[0], Evaluate(expressions[1]));
      break;
    case kSetBlock:
      Assign(expressions[0], Capture(statement.bodies[0]));
      break;
    case kMacro:
      Assign({.kind = Expression::Kind::kName, .name = statement.names[0]}, MakeMacro(statement));
      break;
    case kGeneration:
      ExecuteGeneration(statement);
      break;
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

int Interpreter::WatchedIndex(const Value& item) const {
  if (!item.is(Value::Kind::kDict) || output_ != &rendering_.text) return -1;
  const auto found = std::ranges::find_if(
      options_.watched, [&item](const Value& watched) { return watched.IsSameObject(item); });
  return found != options_.watched.end() ? static_cast<int>(found - options_.watched.begin()) : -1;
}

Interpreter::Flow Interpreter::ExecuteFor(const Statement& loop) {
  Value list = Paid(Iterate(Evaluate(loop.expressions[1])));
  if (loop.expressions.size() > 2) {
    Value::Items kept;
    InScope(scope_, [&] {
      for (const Value& item : list.items()) {
        Assign(loop.expressions[0], item);
        if (Evaluate(loop.expressions[2])) kept.push_back(item);
      }
    });
    list = Value::List(std::move(kept));
  }
  Flow flow = Flow::kNext;
  for (int64_t index = 0; index < std::ssize(list.items()) && flow != Flow::kBreak; ++index) {
    const Value& item = list.items()[index];
    const int watched = WatchedIndex(item);
    const int outer = std::exchange(item_, watched >= 0 ? watched : item_);
    const size_t begin = output_->size();
    InScope(scope_, [&] {
      scope_->variables["loop"] = Value::Loop(list, index);
      Assign(loop.expressions[0], item);
      flow = Execute(loop.bodies[0]);
    });
    item_ = outer;
    if (watched >= 0 && output_->size() > begin)
      rendering_.iterations.push_back({begin, output_->size(), watched});
  }
  flow = Flow::kNext;
  if (list.items().empty() && loop.bodies.size() > 1)
    InScope(scope_, [&] { flow = Execute(loop.bodies[1]); });
  return flow;
}

void Interpreter::ExecuteGeneration(const Statement& block) {
  // Its place in the output would not be known.
  if (output_ != &rendering_.text)
    throw Error("a generation block within a macro or another block is not supported");
  const size_t begin = output_->size();
  CheckSize(std::ssize(*output_ += Capture(block.bodies[0]).text()));
  rendering_.generations.push_back({begin, output_->size(), item_});
}

void Interpreter::Assign(const Expression& target, const Value& value) {
  budget_.Spend(1 + std::ssize(target.name) / kBytesPerStep);
  if (target.kind == Expression::Kind::kName) {
    scope_->variables[target.name] = value;
  } else if (target.kind == Expression::Kind::kAttribute) {
    const Value holder = Evaluate(target.operands[0]);
    if (!holder.is(Value::Kind::kNamespace))
      throw Error(absl::StrCat(holder.Described(), " is used as a namespace"));
    holder.variables()[target.name] = value;
  } else {
    const Value parts = Iterate(value);
    if (parts.items().size() != target.operands.size())
      throw Error("a list is unpacked into another number of names");
    for (size_t i = 0; i < parts.items().size(); ++i) Assign(target.operands[i], parts.items()[i]);
  }
}

// The macro lives in its own scope, so it must not own that.
Value Interpreter::MakeMacro(const Statement& macro) {
  return Value::Function([this, &macro, home = std::weak_ptr(scope_)](const Arguments& in) {
    const std::span parameters = std::span(macro.names).subspan(1);
    if (home.expired()) throw Error("a macro is called outside its own block");
    budget_.Spend(std::ssize(parameters) * std::ssize(in.named));
    const auto is_known = [&](const auto& named) {
      return std::ranges::count(parameters, named.first) > 0;
    };
    if (in.positional.size() > parameters.size() || !std::ranges::all_of(in.named, is_known))
      throw Error(absl::StrCat("the macro ", Quoted(macro.names[0]), " has no such argument"));
    Value text;
    InScope(home.lock(), [&] {
      for (size_t i = 0; i < parameters.size(); ++i) {
        Assign({.kind = Expression::Kind::kName, .name = parameters[i]},
               in.Get(i, parameters[i], Evaluate(macro.expressions[i])));
      }
      text = Capture(macro.bodies[0]);
    });
    return text;
  });
}

Value Interpreter::Lookup(const std::string& name) {
  for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end())
      return found->second;
  }
  const auto given = options_.variables.find(name);
  return given != options_.variables.end() ? given->second
                                           : FindGlobal(name, options_.today, namespaces_);
}

Value Interpreter::Paid(Value value) {
  budget_.Spend(value.steps());
  return value;
}

Value Interpreter::Evaluate(const Expression& node) {
  using enum Expression::Kind;
  const DepthGuard guard(depth_, kMaxCallDepth);
  budget_.Spend(1 + std::ssize(node.name) / kBytesPerStep);
  if (node.kind == kLiteral) return node.value;
  if (node.kind == kName) return Lookup(node.name);
  if (node.kind == kList || node.kind == kTuple || node.kind == kDict)
    return EvaluateContainer(node);
  if (node.kind == kComparison) return Value::Bool(EvaluateComparison(node));
  if (node.kind == kConditional) return Evaluate(node.operands[Evaluate(node.operands[1]) ? 0 : 2]);
  if (node.kind == kAttribute || node.kind == kItem || node.kind == kSlice)
    return EvaluateAccess(node);
  Value first = Evaluate(node.operands[0]);
  switch (node.kind) {
    case kNot:
      return Value::Bool(!first);
    case kAnd:
    case kOr:
      return static_cast<bool>(first) == (node.kind == kOr) ? first : Evaluate(node.operands[1]);
    case kFilter:
      return ApplyFilter(node.name, first, ArgumentsOf(node));
    case kTest:
      return Value::Bool(ApplyTest(node.name, first, ArgumentsOf(node)));
    case kCall: {
      if (!first.is(Value::Kind::kFunction)) throw Error(first.Described() + " is called");
      const Arguments arguments = ArgumentsOf(node);
      for (const Value& argument : arguments.positional) budget_.Spend(argument.steps());
      return Paid(first.callable()(arguments));
    }
    default:
      return Paid(ApplyBinary(node.name, first, Evaluate(node.operands[1])));
  }
}

Value Interpreter::EvaluateAccess(const Expression& node) {
  const Value object = Evaluate(node.operands[0]);
  if (node.kind == Expression::Kind::kAttribute) return GetAttribute(object, node.value);
  // A string's characters are counted from its start.
  if (object.is_string()) budget_.Spend(4 * object.steps());
  const Value first = Paid(Evaluate(node.operands[1]));
  if (node.kind == Expression::Kind::kItem) return GetItem(object, first);
  const Value stop = Evaluate(node.operands[2]);
  const Value step = Evaluate(node.operands[3]);
  if (object.is_string() && !step.is_absent()) budget_.Spend(std::ssize(object.text()));
  return Paid(Slice(object, first, stop, step));
}

Value Interpreter::EvaluateContainer(const Expression& node) {
  Value::Items items;
  items.reserve(node.operands.size());
  for (const Expression& operand : node.operands) items.push_back(Evaluate(operand));
  if (node.kind != Expression::Kind::kDict) {
    const bool is_tuple = node.kind == Expression::Kind::kTuple;
    return Value::List(std::move(items), is_tuple ? Value::Flavor::kTuple : Value::Flavor::kPlain);
  }
  Value::Entries entries;
  for (size_t i = 0; i < items.size(); i += 2) entries.emplace_back(Paid(items[i]), items[i + 1]);
  return Value::Dict(std::move(entries));
}

bool Interpreter::EvaluateComparison(const Expression& node) {
  Value left = Evaluate(node.operands[0]);
  for (size_t i = 0; i < node.labels.size(); ++i) {
    Value right = Evaluate(node.operands[i + 1]);
    if (!Compare(node.labels[i], left, right, budget_)) return false;
    left = std::move(right);
  }
  return true;
}

Arguments Interpreter::ArgumentsOf(const Expression& call) {
  Arguments arguments{budget_};
  const size_t first_named = call.operands.size() - call.labels.size();
  for (size_t i = 1; i < call.operands.size(); ++i) {
    if (i < first_named) {
      arguments.positional.push_back(Evaluate(call.operands[i]));
    } else if (call.labels[i - first_named] == "**") {
      const Value pairs = PairsOf(Evaluate(call.operands[i]));
      for (const Value& pair : pairs.items())
        arguments.named.emplace_back(Paid(pair.items()[0]).text(), pair.items()[1]);
      budget_.Spend(pairs.steps());
    } else {
      budget_.Spend(std::ssize(call.labels[i - first_named]) / kBytesPerStep);
      arguments.named.emplace_back(call.labels[i - first_named], Evaluate(call.operands[i]));
    }
  }
  return arguments;
}

}  // namespace ballast::jinja
