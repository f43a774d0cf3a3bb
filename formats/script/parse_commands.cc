#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/script/parser.h"

namespace ballast::formats::script {
namespace {

Node Around(Node::Kind kind, Node child) {
  Node node{.kind = kind, .line = child.line};
  node.children.push_back(std::move(child));
  return node;
}

Node Collapsed(Node node) {
  return node.children.size() == 1 ? std::move(node.children[0]) : std::move(node);
}

bool Declares(const Node& node) {
  const std::string_view name = Literal(node.words[0]);
  return name == "export" || name == "local" || name == "declare" || name == "readonly" ||
         name == "typeset";
}

}  // namespace

Syntax Parse(std::string_view text, int first_line) {
  return Parser(text, first_line, 0).ReadScript();
}

Syntax Parser::ReadScript() {
  Node commands = ReadList();
  if (!AtEnd()) {
    Fail(line_, absl::StrCat(Quoted(Rest().substr(0, Rest().find('\n'))),
                             " is out of place. Check the quotes and blocks before it."));
  }
  return {std::move(commands), error_, error_line_};
}

void Parser::SkipBlanks() {
  while (Take(" ") || Take("\t") || Take("\\\n")) {
  }
  if (Peek() == '#') Advance(Rest().find('\n'));
}

void Parser::SkipLines() {
  for (SkipBlanks(); Take("\n"); SkipBlanks()) ReadHereDocuments();
}

bool Parser::AtKeyword(std::string_view keyword) const {
  return Rest().starts_with(keyword) &&
         (Rest() == keyword || absl::StrContains(" \t\n;&|()<>", Peek(keyword.size())));
}

bool Parser::TakeKeyword(std::string_view keyword) { return AtKeyword(keyword) && Take(keyword); }

bool Parser::AtListEnd() const {
  constexpr std::array kClosers = {"then", "elif", "else", "fi", "do", "done", "esac", "}"};
  return AtEnd() || absl::StrContains(");&|", Peek()) ||
         std::ranges::any_of(kClosers, [this](const char* word) { return AtKeyword(word); });
}

Node Parser::ReadList() {
  Node list{.kind = Node::kSequence, .line = line_};
  for (SkipLines(); !AtListEnd(); SkipLines()) {
    Node command = ReadAndOr();
    if (!error_.empty()) break;
    list.children.push_back(Take("&") ? Around(Node::kSubshell, std::move(command))
                                      : std::move(command));
    if (Peek() == ';' && Peek(1) != ';' && Peek(1) != '&') {
      Advance(1);
    } else if (Peek() == '(' && text_[at_ - 1] != '&') {
      break;
    }
  }
  return list;
}

Node Parser::ReadAndOr() {
  Node node = Around(Node::kAndOr, ReadPipeline());
  while (Rest().starts_with("&&") || Rest().starts_with("||")) {
    const std::string_view joint = Advance(2);
    SkipLines();
    node.children.emplace_back(ReadPipeline()).joint = joint;
  }
  return Collapsed(std::move(node));
}

Node Parser::ReadPipeline() {
  if (TakeKeyword("time")) SkipBlanks();
  const bool negated = TakeKeyword("!");
  Node node = Around(Node::kPipeline, ReadCommand());
  while (Peek(1) != '|' && (Take("|&") || Take("|"))) {
    SkipLines();
    node.children.push_back(ReadCommand());
  }
  node = Collapsed(std::move(node));
  return negated ? Around(Node::kNot, std::move(node)) : std::move(node);
}

Node Parser::ReadCommand() {
  SkipBlanks();
  const int line = line_;
  Node node = Descend() ? ReadCompound() : Node{};
  --depth_;
  node.line = line;
  for (SkipBlanks(); ReadRedirection(node);) SkipBlanks();
  return node;
}

Node Parser::ReadCompound() {
  const int line = line_;
  if (TakeKeyword("if")) return ReadIf();
  if (TakeKeyword("case")) return ReadCase();
  if (TakeKeyword("for")) return ReadFor();
  if (TakeKeyword("[[")) return ReadTest();
  if (TakeKeyword("function")) {
    SkipBlanks();
    return ReadFunction(Literal(ReadWord()));
  }
  Node node;
  if (const bool until = TakeKeyword("until"); until || TakeKeyword("while")) {
    node = Around(Node::kWhile, until ? Around(Node::kNot, ReadList()) : ReadList());
    node.children.push_back(ReadLoopBody(line));
  } else if (TakeKeyword("{")) {
    node = ReadList();
    Close("}", "{", line);
  } else if (AtArithmetic()) {
    Advance(2);
    node = {.kind = Node::kArithmetic, .words = {ReadExpression(')')}};
    Close("))", "((", line);
  } else if (Take("(")) {
    node = Around(Node::kSubshell, ReadList());
    Close(")", "(", line);
  } else {
    node = ReadSimple();
  }
  return node;
}

Node Parser::ReadIf() {
  const int line = line_;
  Node node{.kind = Node::kIf};
  do {
    node.children.push_back(ReadList());
    Close("then", "if", line);
    node.children.push_back(ReadList());
  } while (TakeKeyword("elif"));
  if (TakeKeyword("else")) node.children.push_back(ReadList());
  Close("fi", "if", line);
  return node;
}

Node Parser::ReadCase() {
  const int line = line_;
  SkipBlanks();
  Node node{.kind = Node::kCase, .words = {ReadWord()}};
  SkipLines();
  Close("in", "case", line);
  for (SkipLines(); !AtEnd() && !AtKeyword("esac"); SkipLines()) {
    Take("(");
    std::vector<Word> patterns;
    do {
      SkipBlanks();
      patterns.push_back(ReadWord());
      SkipBlanks();
    } while (Take("|"));
    Close(")", "pattern", line_);
    Node& arm = node.children.emplace_back(ReadList());
    arm.words = std::move(patterns);
    for (const std::string_view joint : {";;&", ";;", ";&"}) {
      if (arm.joint.empty() && Take(joint)) arm.joint = joint;
    }
  }
  Close("esac", "case", line);
  return node;
}

Node Parser::ReadFor() {
  const int line = line_;
  SkipBlanks();
  if (Take("((")) {
    const auto clause = [&](std::string_view end) {
      Node node{.kind = Node::kArithmetic, .line = line, .words = {ReadExpression(end[0])}};
      if (node.words[0].empty()) node.words[0].push_back({.text = "1"});
      Close(end, "for ((", line);
      return node;
    };
    Node node = Around(Node::kSequence, clause(";"));
    Node& loop = node.children.emplace_back(Around(Node::kWhile, clause(";")));
    Node step = clause("))");
    loop.children.push_back(ReadLoopBody(line));
    loop.children.push_back(std::move(step));
    return node;
  }
  Node node{.kind = Node::kFor, .name = std::string(Literal(ReadWord()))};
  SkipLines();
  if (TakeKeyword("in")) {
    for (SkipBlanks(); !AtEnd() && !absl::StrContains("\n;&|()<>", Peek()); SkipBlanks()) {
      node.words.push_back(ReadWord());
    }
  } else {
    node.words.push_back({{.kind = WordPart::kParameter, .quoted = true, .text = "@"}});
  }
  node.children.push_back(ReadLoopBody(line));
  return node;
}

Node Parser::ReadLoopBody(int line) {
  SkipBlanks();
  Take(";");
  SkipLines();
  Close("do", "loop", line);
  Node body = ReadList();
  Close("done", "do", line);
  return body;
}

Node Parser::ReadTest() {
  const int line = line_;
  Node node{.kind = Node::kTest};
  for (SkipLines(); !AtEnd() && !AtKeyword("]]"); SkipLines()) {
    Word word;
    if (!node.words.empty() && Literal(node.words.back()) == "=~") {
      ReadUntil(" \t\n", /*quoted=*/false, word);
    } else if (absl::StrContains(";&|()<>", Peek())) {
      word.push_back({.text = std::string(Advance(Peek() == '&' || Peek() == '|' ? 2 : 1))});
    } else {
      word = ReadWord();
    }
    node.words.push_back(std::move(word));
  }
  Close("]]", "[[", line);
  return node;
}

Node Parser::ReadFunction(std::string_view name) {
  SkipBlanks();
  if (Take("(")) {
    SkipBlanks();
    Close(")", "(", line_);
  }
  SkipLines();
  Node node = Around(Node::kFunction, ReadCommand());
  node.name = name;
  return node;
}

Node Parser::ReadSimple() {
  Node node;
  for (; !AtEnd() && !absl::StrContains("\n;|)", Peek()); SkipBlanks()) {
    if (ReadRedirection(node)) continue;
    if (Peek() == '&') break;
    if (Peek() == '(') {
      if (node.words.size() == 1 && node.assignments.empty()) {
        return ReadFunction(Literal(node.words[0]));
      }
      Fail(line_, "A parenthesis is out of place here. Put it in quotes.");
    } else if (!((node.words.empty() || Declares(node)) && ReadAssignment(node))) {
      node.words.push_back(ReadWord());
    }
  }
  return node;
}

bool Parser::ReadAssignment(Node& node) {
  const int line = line_;
  const size_t length = NameLength(Rest());
  const bool indexed = Peek(length) == '[';
  const size_t end = indexed ? Rest().substr(0, 200).find_first_of("=\n") : length;
  if (length == 0 || end == std::string_view::npos) return false;
  if (Peek(end) != '=' && (Peek(end) != '+' || Peek(end + 1) != '=')) return false;
  Assignment& assignment = node.assignments.emplace_back();
  assignment.name = Advance(length);
  if (Take("[")) {
    assignment.index = ReadExpression(']');
    Close("]", "[", line);
  }
  assignment.appends = Take("+");
  Close("=", "assignment", line);
  assignment.is_array = Take("(");
  if (!assignment.is_array) {
    assignment.values.push_back(ReadWord());
    return true;
  }
  for (SkipLines(); !AtEnd() && !absl::StrContains(";&|()>", Peek()); SkipLines()) {
    if (Peek() == '<' && PlaceholderLength() == 0) break;
    assignment.values.push_back(ReadWord());
  }
  Close(")", "(", line);
  return true;
}

bool Parser::ReadRedirection(Node& node) {
  if (PlaceholderLength() > 0) return false;
  const size_t digits = absl::ascii_isdigit(Peek()) ? 1 : 0;
  const std::string_view rest = Rest().substr(digits);
  if (digits == 0 && (rest.starts_with("<(") || rest.starts_with(">("))) return false;
  for (const std::string_view sign :
       {"<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"}) {
    if (!rest.starts_with(sign) || (digits > 0 && sign[0] == '&')) continue;
    node.redirects_output |= sign[0] != '<' && (digits == 0 || Peek() == '1');
    Advance(digits + sign.size());
    SkipBlanks();
    Word target = ReadWord();
    if (sign == "<<<") {
      node.input = std::make_shared<Word>(std::move(target));
    } else if (sign.starts_with("<<")) {
      node.input = std::make_shared<Word>();
      HereDocument document{.strips_tabs = sign == "<<-", .body = node.input};
      for (const WordPart& part : target) {
        document.end += part.text;
        document.expands &= !part.quoted;
      }
      here_documents_.push_back(std::move(document));
    }
    return true;
  }
  return false;
}

}  // namespace ballast::formats::script
