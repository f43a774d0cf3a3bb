#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/civil_time.h"
#include "formats/jinja/syntax.h"

namespace ballast::jinja {

// A range of the output's bytes, and the watched item that it was written for, or -1.
struct Span {
  size_t begin = 0;
  size_t end = 0;
  int item = -1;

  std::string_view In(std::string_view text) const { return text.substr(begin, end - begin); }
};

struct Rendering {
  std::string text;
  std::vector<Span> generations;  // What each {% generation %} block wrote.
  std::vector<Span> iterations;   // What each pass of a loop over a watched item wrote.
};

struct RenderOptions {
  Value::Variables variables;
  Value::Items watched;  // Dictionaries that the variables hold, such as the messages.
  absl::CivilDay today;  // What `strftime_now` prints.
};

// The part of Jinja that chat templates use, set up as in transformers' `apply_chat_template`.
// A template can read nothing but its variables, and limits.h bounds what it costs. It is
// thread-safe. An error's message has the form "line 3: what is wrong".
class Template {
 public:
  static absl::StatusOr<Template> Parse(std::string_view source);

  absl::StatusOr<Rendering> Render(const RenderOptions& options) const;

  // Whether it has a {% generation %} block.
  bool marks_generations() const;

 private:
  std::shared_ptr<const Body> body_;
};

}  // namespace ballast::jinja
