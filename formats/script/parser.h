#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/script/syntax.h"

namespace ballast::formats::script {

// A recursive-descent parser. It has no lexer, since the shell's tokens depend on their context.
// The first syntax error moves the position to the end of the text, which ends every loop.
class Parser {
 public:
  Parser(std::string_view text, int line, int depth) : text_(text), line_(line), depth_(depth) {}

  Syntax ReadScript();

 private:
  struct HereDocument {
    std::string end;
    bool expands = true;
    bool strips_tabs = false;
    std::shared_ptr<Word> body;
  };

  // parse_words.cc
  bool AtEnd() const { return at_ >= text_.size(); }
  std::string_view Rest() const { return text_.substr(at_); }
  char Peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0; }
  std::string_view Advance(size_t count);
  bool Take(std::string_view token);
  void Fail(int line, std::string_view message);
  void Close(std::string_view token, std::string_view opener, int line);
  bool Descend();
  size_t PlaceholderLength() const;
  bool AtArithmetic() const;
  Word ReadWord();
  void ReadUntil(std::string_view stops, bool quoted, Word& word);
  void ReadQuoted(bool doubly, Word& word);
  void ReadDollar(bool quoted, Word& word);
  void ReadBraces(WordPart& part);
  void ReadBackquotes(bool quoted, Word& word);
  Word ReadExpression(char stop);
  void ReadHereDocuments();

  // parse_commands.cc
  void SkipBlanks();
  void SkipLines();
  bool AtKeyword(std::string_view keyword) const;
  bool TakeKeyword(std::string_view keyword);
  bool AtListEnd() const;
  Node ReadList();
  Node ReadAndOr();
  Node ReadPipeline();
  Node ReadCommand();
  Node ReadCompound();
  Node ReadIf();
  Node ReadCase();
  Node ReadFor();
  Node ReadLoopBody(int line);
  Node ReadTest();
  Node ReadFunction(std::string_view name);
  Node ReadSimple();
  bool ReadAssignment(Node& node);
  bool ReadRedirection(Node& node);

  std::string_view text_;
  size_t at_ = 0;
  int line_;
  int depth_;
  std::string error_;
  int error_line_ = 0;
  std::vector<HereDocument> here_documents_;  // Their bodies start on the next line.
};

}  // namespace ballast::formats::script
