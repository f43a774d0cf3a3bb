#include "formats/jinja/syntax.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/jinja/token_reader.h"

namespace ballast::jinja {

namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, int& line) : in_(Tokenize(source, line), line) {}

  // Reads up to a tag that is one of `ends`, and leaves that tag's name to be read. With no `ends`
  // it reads all.
  Body ReadBody(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth_, kMaxDepth);
    Body body;
    for (;;) {
      const Token& token = in_.Next();
      Statement statement{.line = token.line};
      if (token.kind == Token::Kind::kEnd) {
        if (std::empty(ends)) return body;
        throw Error(absl::StrCat("{% ", *std::rbegin(ends), " %} is missing"));
      }
      if (token.kind == Token::Kind::kText) {
        statement.expressions.push_back({.value = Value::String(token.text)});
        body.push_back(std::move(statement));
        continue;
      }
      if (token.kind == Token::Kind::kOpenOutput) {
        statement.expressions.push_back(in_.Tuple());
      } else if (std::ranges::count(ends, in_.Peek().text) > 0) {
        return body;
      } else {
        ReadBlock(statement);
      }
      in_.Expect(Token::Kind::kClose);
      body.push_back(std::move(statement));
    }
  }

 private:
  // Closes the tag, reads the body that follows it, and returns the name of the tag after that.
  std::string AddBody(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.Accept(":");
    in_.Expect(Token::Kind::kClose);
    statement.bodies.push_back(ReadBody(ends));
    return in_.Next().text;
  }

  void ReadBlock(Statement& statement) {
    const std::string& name = in_.Expect(Token::Kind::kName).text;
    if (name == "if") return ReadIf(statement);
    if (name == "for") return ReadFor(statement);
    if (name == "set") return ReadSet(statement);
    if (name == "macro") return ReadMacro(statement);
    if (name == "generation") {
      statement.kind = Statement::Kind::kGeneration;
      AddBody(statement, {"endgeneration"});
    } else if (name == "break" || name == "continue") {
      statement.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else {
      const bool is_stray = name.starts_with("end") || name.starts_with("el");
      throw Error(absl::StrCat("the tag ", Quoted(name),
                               is_stray ? " is out of place" : " is not supported"));
    }
  }

  void ReadIf(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    std::string next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(in_.Tuple(/*with_conditional=*/false));
      next = AddBody(statement, {"elif", "else", "endif"});
    }
    if (next == "else") AddBody(statement, {"endif"});
  }

  void ReadFor(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    statement.expressions.push_back(in_.Target());
    in_.Expect("in");
    statement.expressions.push_back(in_.Tuple(/*with_conditional=*/false));
    if (in_.Accept("if")) statement.expressions.push_back(in_.Conditional());
    if (AddBody(statement, {"else", "endfor"}) == "else") AddBody(statement, {"endfor"});
  }

  void ReadSet(Statement& statement) {
    statement.expressions.push_back(in_.Target());
    if (in_.Accept("=")) {
      statement.kind = Statement::Kind::kSet;
      statement.expressions.push_back(in_.Tuple());
    } else {
      statement.kind = Statement::Kind::kSetBlock;
      AddBody(statement, {"endset"});
    }
  }

  void ReadMacro(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    statement.names.push_back(in_.Expect(Token::Kind::kName).text);
    for (in_.Expect("("); !in_.Accept(")");) {
      statement.names.push_back(in_.Expect(Token::Kind::kName).text);
      statement.expressions.push_back(in_.Accept("=") ? in_.Conditional() : Expression());
      if (!in_.Sees(")")) in_.Expect(",");
    }
    AddBody(statement, {"endmacro"});
  }

  TokenReader in_;
  int depth_ = 0;
};

}  // namespace

Body Parse(std::string_view source, int& line) {
  return StatementParser(source, line).ReadBody({});
}

}  // namespace ballast::jinja
