#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/jinja/lexer.h"
#include "formats/jinja/syntax.h"

namespace ballast::jinja {

// Reads a template's tokens in order, and parses its expressions with Jinja's precedences.
class TokenReader {
 public:
  TokenReader(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& Next();
  // A word is a name or an operator.
  bool Sees(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  const Token& Expect(Token::Kind kind);

  Expression Conditional();
  // One expression, or a tuple without parentheses. A `for` or an `if` takes no conditional there.
  Expression Tuple(bool with_conditional = true);
  // What `for` and `set` assign to: a name, a tuple of them, or a namespace's attribute.
  Expression Target();

 private:
  [[noreturn]] void Unexpected() const;
  Expression Logical(Expression::Kind kind);
  Expression Negation();
  Expression Comparison();
  Expression Binary(size_t level);
  Expression Unary(bool with_filters);
  Expression Primary();
  Expression Postfix(Expression operand);
  Expression Subscript(Expression operand);
  Expression Filters(Expression operand);
  Expression Test(Expression operand);
  // Reads a call's arguments, after its "(".
  void AddArguments(Expression& call);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int& line_;
  int depth_ = 0;
};

}  // namespace ballast::jinja
