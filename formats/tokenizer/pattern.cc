#include "formats/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/oniguruma.h"

namespace ballast::formats {
namespace {

std::string ErrorText(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

absl::Status UnsupportedPattern(std::string_view expression, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "has the pattern %s, which is not supported: %s", Quoted(expression), Printable(why)));
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view expression) {
  const absl::StatusOr<std::string> in_pcre2 =
      OnigurumaToPcre2(expression, [](const std::string& name) {
        int error = 0;
        PCRE2_SIZE offset = 0;
        const std::string probe = absl::StrFormat("\\p{sc:%s}", name);
        pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(probe.data()), probe.size(),
                                         PCRE2_UTF, &error, &offset, nullptr);
        pcre2_code_free(code);
        return code != nullptr;
      });
  if (!in_pcre2.ok()) return UnsupportedPattern(expression, in_pcre2.status().message());
  const std::string& translated = *in_pcre2;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) return UnsupportedPattern(expression, ErrorText(error));
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  // A system may forbid executable memory, and then the pattern is interpreted.
  size_t jit_bytes = 0;
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, &jit_bytes);
  pattern.jit_ = jit_bytes > 0;
  return pattern;
}

std::string Pattern::Escaped(std::string_view literal) {
  std::string expression;
  for (const char letter : literal) {
    if (absl::ascii_ispunct(letter)) expression += '\\';
    expression += letter;
  }
  return expression;
}

absl::Status Pattern::Divide(
    std::string_view text,
    absl::FunctionRef<absl::Status(std::string_view part, bool is_match)> visit) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  const auto search = jit_ ? pcre2_jit_match : pcre2_match;
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const int result = search(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                              from, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("The tokenizer's pattern gave up (%s) at %s. Remove that text.",
                          ErrorText(result), Quoted(Shortened(text.substr(from), 40))));
    }
    // Copied, since `visit` may search too.
    const size_t begin = bounds[0];
    const size_t end = bounds[1];
    if (begin > done) {
      ABSL_RETURN_IF_ERROR(visit(text.substr(done, begin - done), false));
    }
    if (end > begin) {
      ABSL_RETURN_IF_ERROR(visit(text.substr(begin, end - begin), true));
    }
    done = end;
    from = end > begin ? end : NextCharacter(text, end);
  }
  return done < text.size() ? visit(text.substr(done), false) : absl::OkStatus();
}

}  // namespace ballast::formats
