#include "formats/tokenizer/steps.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace ballast::formats {

Normalizer UnicodeForm(bool compose, bool compatibility) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compatibility ? UTF8PROC_COMPAT : 0));
  return [options](std::string& text) {
    std::string result;
    auto done = text.begin();
    // ASCII is in every form already, but an accent may join the letter before it.
    while (done != text.end()) {
      auto begin = std::find_if_not(done, text.end(), absl::ascii_isascii);
      if (begin == text.end()) break;
      const auto end = std::find_if(begin, text.end(), absl::ascii_isascii);
      if (begin != done) --begin;
      uint8_t* mapped = nullptr;
      const utf8proc_ssize_t size =
          utf8proc_map(reinterpret_cast<const uint8_t*>(&*begin), end - begin, &mapped, options);
      const std::unique_ptr<uint8_t, void (*)(void*)> owner(mapped, std::free);
      if (size < 0) return absl::InvalidArgumentError(utf8proc_errmsg(size));
      result.append(done, begin).append(reinterpret_cast<const char*>(mapped), size);
      done = end;
    }
    if (done != text.begin()) text = std::move(result.append(done, text.end()));
    return absl::OkStatus();
  };
}

Normalizer Prepend(std::string prefix) {
  return [prefix = std::move(prefix)](std::string& text) {
    if (!text.empty()) text.insert(0, prefix);
    return absl::OkStatus();
  };
}

Normalizer Replace(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern),
          replacement = std::move(replacement)](std::string& text) -> absl::Status {
    // Real tokenizers triple a text at most. A chain of replacements could fill the memory.
    const size_t limit = 4 * text.size() + 64;
    std::string result;
    ABSL_RETURN_IF_ERROR(pattern.Divide(text, [&](std::string_view part, bool is_match) {
      result += is_match ? std::string_view(replacement) : part;
      return result.size() <= limit
                 ? absl::OkStatus()
                 : absl::InvalidArgumentError(
                       "The tokenizer's Replace step makes the text over four times as long. Use "
                       "another tokenizer.");
    }));
    text = std::move(result);
    return absl::OkStatus();
  };
}

PreTokenizer SplitBy(Pattern pattern, Keep keep) {
  return [pattern = std::move(pattern), keep](TextSpan span, SpanSink sink) {
    return pattern.Divide(span.text, [&](std::string_view part, bool is_match) {
      if (keep == (is_match ? Keep::kRest : Keep::kMatches)) return absl::OkStatus();
      return sink({part, span.starts_text && part.data() == span.text.data()});
    });
  };
}

PreTokenizer SplitAfter(Pattern pattern) {
  return [pattern = std::move(pattern)](TextSpan span, SpanSink sink) -> absl::Status {
    size_t begin = 0;
    const auto cut_at = [&](size_t end) {
      const size_t first = std::exchange(begin, end);
      if (first == end) return absl::OkStatus();
      return sink({span.text.substr(first, end - first), span.starts_text && first == 0});
    };
    ABSL_RETURN_IF_ERROR(pattern.Divide(span.text, [&](std::string_view part, bool is_match) {
      return is_match ? cut_at(part.data() - span.text.data() + part.size()) : absl::OkStatus();
    }));
    return cut_at(span.text.size());
  };
}

PreTokenizer Metaspace(std::string mark, Prefix prefix) {
  return [mark = std::move(mark), prefix](TextSpan span, SpanSink sink) {
    std::string marked = absl::StrReplaceAll(span.text, {{" ", mark}});
    const bool wanted = prefix == Prefix::kAlways || (prefix == Prefix::kFirst && span.starts_text);
    if (wanted && !marked.starts_with(mark)) marked.insert(0, mark);
    return sink({marked, span.starts_text});
  };
}

}  // namespace ballast::formats
