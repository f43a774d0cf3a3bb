#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The part of bash's grammar that launch scripts use.
namespace ballast::formats::script {

struct Node;
struct WordPart;
using Word = std::vector<WordPart>;

// A stretch of a word: literal text, or one expansion.
struct WordPart {
  enum Kind { kText, kParameter, kArithmetic, kCommand };
  Kind kind = kText;
  bool quoted = false;
  int line = 0;
  std::string text;            // The characters, a parameter's name, or a command's source.
  char prefix = 0;             // The # of ${#x} or the ! of ${!x}.
  std::vector<Word> index;     // The i of ${x[i]}, if any.
  std::string operation;       // The :- of ${x:-y}.
  std::vector<Word> operands;  // The y of ${x:-y}, or the expression of $(( )).
  std::shared_ptr<const Node> body;
};

struct Assignment {
  std::string name;
  std::optional<Word> index;
  bool appends = false;
  bool is_array = false;
  std::vector<Word> values;
};

struct Node {
  enum Kind {
    kSimple,
    kSequence,
    kAndOr,  // Each child after the first has && or || as its `joint`.
    kPipeline,
    kSubshell,
    kNot,
    kIf,    // Children: condition, body, condition, body, ..., and perhaps an else.
    kCase,  // Children: sequences whose `words` are their patterns.
    kFor,
    kWhile,  // Children: condition, body, and perhaps a step.
    kFunction,
    kArithmetic,  // (( ))
    kTest,        // [[ ]]
  };
  Kind kind = kSimple;
  int line = 0;
  std::string name;  // The name of a function, or of a loop's variable.
  std::string joint;
  std::vector<Assignment> assignments;
  std::vector<Word> words;
  std::vector<Node> children;
  std::shared_ptr<Word> input;  // A here-document or here-string.
  bool redirects_output = false;
};

struct Syntax {
  // As in bash, the commands before a syntax error still run.
  Node commands;
  std::string error;
  int error_line = 0;
};

Syntax Parse(std::string_view text, int first_line = 1);

// How many bytes at the start of the text make a variable's name.
size_t NameLength(std::string_view text);

// The word's text if it is written without quotes or expansions, and otherwise empty.
std::string_view Literal(const Word& word);

}  // namespace ballast::formats::script
