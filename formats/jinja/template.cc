#include "formats/jinja/template.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "formats/jinja/interpreter.h"

namespace ballast::jinja {

namespace {

absl::Status ErrorAt(int line, const Error& error) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", Printable(error.what())));
}

bool HasGeneration(const Body& body) {
  return std::ranges::any_of(body, [](const Statement& statement) {
    return statement.kind == Statement::Kind::kGeneration ||
           std::ranges::any_of(statement.bodies, HasGeneration);
  });
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  int line = 1;
  try {
    if (std::ssize(source) > kMaxSourceBytes) throw Error("it is longer than 1 MiB");
    if (!IsUtf8(source)) throw Error("it is not UTF-8");
    Template parsed;
    parsed.body_ = std::make_shared<const Body>(
        jinja::Parse(absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}}), line));
    return parsed;
  } catch (const Error& error) {
    return ErrorAt(line, error);
  }
}

absl::StatusOr<Rendering> Template::Render(const RenderOptions& options) const {
  Interpreter interpreter(options);
  try {
    return interpreter.Run(*body_);
  } catch (const Error& error) {
    return ErrorAt(interpreter.line(), error);
  }
}

bool Template::marks_generations() const { return HasGeneration(*body_); }

}  // namespace ballast::jinja
