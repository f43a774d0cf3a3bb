#include "formats/jinja/token_reader.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/text.h"

namespace ballast::jinja {

namespace {

using Node = Expression::Kind;

// A chain such as a + b + c grows deep without any recursion of the parser's.
void AddOperand(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  if (parent.depth > kMaxDepth) throw Error("an expression is nested too deeply");
  parent.operands.push_back(std::move(operand));
}

template <typename... Operands>
Expression MakeNode(Node kind, std::string_view name, Operands... operands) {
  Expression node{.kind = kind, .name = std::string(name)};
  (AddOperand(node, std::move(operands)), ...);
  return node;
}

Expression Literal(Value value) { return {.value = std::move(value)}; }

}  // namespace

const Token& TokenReader::Next() {
  const Token& token = Peek();
  ++next_;
  line_ = token.line;
  return token;
}

bool TokenReader::Sees(std::string_view word, size_t ahead) const {
  return Peek(ahead).kind != Token::Kind::kText && Peek(ahead).text == word;
}

bool TokenReader::Accept(std::string_view word) {
  if (!Sees(word)) return false;
  Next();
  return true;
}

void TokenReader::Expect(std::string_view word) {
  if (!Accept(word)) Unexpected();
}

const Token& TokenReader::Expect(Token::Kind kind) {
  if (Peek().kind != kind) Unexpected();
  return Next();
}

void TokenReader::Unexpected() const {
  line_ = Peek().line;
  if (Peek().kind == Token::Kind::kLiteral) throw Error("a string or a number is out of place");
  throw Error(Peek().text.empty() ? "a tag ends too early"
                                  : Quoted(Peek().text) + " is out of place");
}

Expression TokenReader::Tuple(bool with_conditional) {
  const auto item = [&] { return with_conditional ? Conditional() : Logical(Node::kOr); };
  Expression first = item();
  if (!Sees(",")) return first;
  Expression tuple = MakeNode(Node::kTuple, "", std::move(first));
  while (Accept(",") && !Sees(")") && Peek().kind != Token::Kind::kClose) AddOperand(tuple, item());
  return tuple;
}

Expression TokenReader::Target() {
  const bool bracketed = Accept("(");
  const auto name = [this] { return MakeNode(Node::kName, Expect(Token::Kind::kName).text); };
  Expression target = name();
  if (Accept(".")) {
    target = MakeNode(Node::kAttribute, Expect(Token::Kind::kName).text, std::move(target));
  } else if (Sees(",")) {
    target = MakeNode(Node::kTuple, "", std::move(target));
    while (Accept(",")) AddOperand(target, name());
  }
  if (bracketed) Expect(")");
  return target;
}

Expression TokenReader::Conditional() {
  const DepthGuard guard(depth_, kMaxDepth);
  Expression result = Logical(Node::kOr);
  while (Accept("if")) {
    result = MakeNode(Node::kConditional, "", std::move(result), Logical(Node::kOr));
    AddOperand(result, Accept("else") ? Conditional() : Literal({}));
  }
  return result;
}

Expression TokenReader::Logical(Node kind) {
  const auto operand = [&] { return kind == Node::kOr ? Logical(Node::kAnd) : Negation(); };
  Expression result = operand();
  while (Accept(kind == Node::kOr ? "or" : "and"))
    result = MakeNode(kind, "", std::move(result), operand());
  return result;
}

Expression TokenReader::Negation() {
  if (!Accept("not")) return Comparison();
  const DepthGuard guard(depth_, kMaxDepth);
  return MakeNode(Node::kNot, "", Negation());
}

Expression TokenReader::Comparison() {
  Expression first = Binary(0);
  const auto accept_operator = [this]() -> std::string {
    for (const char* name : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
      if (Accept(name)) return name;
    }
    return Sees("in", 1) && Accept("not") && Accept("in") ? "not in" : "";
  };
  std::string name = accept_operator();
  if (name.empty()) return first;
  Expression chain = MakeNode(Node::kComparison, "", std::move(first));
  for (; !name.empty(); name = accept_operator()) {
    chain.labels.push_back(name);
    AddOperand(chain, Binary(0));
  }
  return chain;
}

Expression TokenReader::Binary(size_t level) {
  static const std::vector<std::vector<std::string_view>> levels = {
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == levels.size()) return Unary(/*with_filters=*/true);
  Expression result = Binary(level + 1);
  while (std::ranges::any_of(levels[level], [this](std::string_view name) { return Sees(name); })) {
    const std::string& name = Next().text;
    result = MakeNode(Node::kBinary, name, std::move(result), Binary(level + 1));
  }
  return result;
}

Expression TokenReader::Unary(bool with_filters) {
  Expression result;
  if (Sees("-") || Sees("+")) {
    const DepthGuard guard(depth_, kMaxDepth);
    const std::string& sign = Next().text;
    result = MakeNode(Node::kBinary, sign, Literal(Value::Int(0)), Unary(/*with_filters=*/false));
  } else {
    result = Postfix(Primary());
  }
  if (!with_filters) return result;
  return Filters(std::move(result));
}

Expression TokenReader::Primary() {
  if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
  if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
  if (Accept("none") || Accept("None")) return Literal(Value::None());
  if (Peek().kind == Token::Kind::kName) return MakeNode(Node::kName, Next().text);
  if (Peek().literal.is_string()) {
    std::string text;
    while (Peek().literal.is_string()) text += Next().literal.text();
    return Literal(Value::String(text));
  }
  if (Accept("(")) {
    Expression inner = Sees(")") ? MakeNode(Node::kTuple, "") : Tuple();
    Expect(")");
    return inner;
  }
  const bool is_dict = Accept("{");
  if (!is_dict && !Accept("[")) return Literal(Expect(Token::Kind::kLiteral).literal);
  Expression container = MakeNode(is_dict ? Node::kDict : Node::kList, "");
  for (const char* end = is_dict ? "}" : "]"; !Accept(end);) {
    AddOperand(container, Conditional());
    if (is_dict) {
      Expect(":");
      AddOperand(container, Conditional());
    }
    if (!Sees(end)) Expect(",");
  }
  return container;
}

Expression TokenReader::Postfix(Expression operand) {
  for (;;) {
    if (Accept("[")) {
      operand = Subscript(std::move(operand));
    } else if (Accept("(")) {
      operand = MakeNode(Node::kCall, "", std::move(operand));
      AddArguments(operand);
    } else if (!Accept(".")) {
      return operand;
    } else if (Peek().literal.is_integer()) {
      operand = MakeNode(Node::kItem, "", std::move(operand), Literal(Next().literal));
    } else {
      operand = MakeNode(Node::kAttribute, Expect(Token::Kind::kName).text, std::move(operand));
      operand.value = Value::String(operand.name);
    }
  }
}

Expression TokenReader::Subscript(Expression operand) {
  const auto bound = [this] {
    return Sees(":") || Sees("]") ? Literal(Value::None()) : Conditional();
  };
  Expression result = MakeNode(Node::kItem, "", std::move(operand), bound());
  if (Accept(":")) {
    result.kind = Node::kSlice;
    AddOperand(result, bound());
    AddOperand(result, Accept(":") ? bound() : Literal(Value::None()));
  }
  Expect("]");
  return result;
}

Expression TokenReader::Filters(Expression operand) {
  for (;;) {
    if (Accept("is")) {
      operand = Test(std::move(operand));
    } else if (Accept("|")) {
      operand = MakeNode(Node::kFilter, Expect(Token::Kind::kName).text, std::move(operand));
      if (Accept("(")) AddArguments(operand);
    } else {
      return operand;
    }
  }
}

Expression TokenReader::Test(Expression operand) {
  const bool negated = Accept("not");
  Expression test = MakeNode(Node::kTest, Expect(Token::Kind::kName).text, std::move(operand));
  const bool starts_value = Peek().kind == Token::Kind::kName ||
                            Peek().kind == Token::Kind::kLiteral || Sees("[") || Sees("{");
  if (Accept("(")) {
    AddArguments(test);
  } else if (starts_value && !Sees("else") && !Sees("or") && !Sees("and")) {
    AddOperand(test, Postfix(Primary()));
  }
  if (!negated) return test;
  return MakeNode(Node::kNot, "", std::move(test));
}

void TokenReader::AddArguments(Expression& call) {
  while (!Accept(")")) {
    if (Accept("**")) {
      call.labels.emplace_back("**");
    } else if (Sees("=", 1) || !call.labels.empty()) {
      call.labels.push_back(Expect(Token::Kind::kName).text);
      Expect("=");
    }
    AddOperand(call, Conditional());
    if (!Sees(")")) Expect(",");
  }
}

}  // namespace ballast::jinja
