#include "formats/script/state.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"

namespace ballast::formats::script {
namespace {

using Span = std::span<const std::string>;

constexpr size_t kMaxFlagsInMark = 256;

std::string MarkEither(Span a, Span b, Unknown cause, Unknowns& unknowns) {
  cause.kind = Unknown::kOpaque;
  cause.flags.clear();
  cause.may_be_value = false;
  const auto add = [&cause](const std::string& flag) {
    if (cause.flags.size() < kMaxFlagsInMark) cause.flags.insert(flag.substr(0, 100));
  };
  for (const Span side : {a, b}) {
    for (const std::string& word : side) {
      const std::string known = KnownPart(word);
      if (known.starts_with("--")) add(NormalizeFlagName(known.substr(0, known.find('='))));
    }
    for (const Unknown& inner : unknowns.In(Bare(absl::StrJoin(side, " ")))) {
      std::ranges::for_each(inner.flags, add);
    }
    const auto first =
        std::ranges::find_if(side, [](const std::string& word) { return !Bare(word).empty(); });
    if (first == side.end()) continue;
    const std::string known = KnownPart(*first);
    cause.may_be_value |=
        known.empty() ? unknowns.Cause(*first).may_be_value : !known.starts_with("--");
  }
  return unknowns.Mark(cause);
}

std::string MergeText(const std::string& a, const std::string& b, const Unknown& cause,
                      Unknowns& unknowns) {
  const auto split = [](const std::string& text) -> Words {
    return absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  };
  // A block of flags may be joined to another with no space but its own.
  const auto pad = [&](auto end) {
    const bool has_space =
        (!a.empty() && absl::ascii_isspace(end(a))) || (!b.empty() && absl::ascii_isspace(end(b)));
    return has_space ? " " : "";
  };
  return absl::StrCat(pad([](const std::string& text) { return text.front(); }),
                      absl::StrJoin(MergeWords(split(a), split(b), cause, unknowns), " "),
                      pad([](const std::string& text) { return text.back(); }));
}

}  // namespace

int64_t State::Bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, variable] : variables) {
    bytes += std::ssize(name) + 64;
    for (const std::string& value : variable.values) bytes += std::ssize(value) + 32;
    for (const std::string& key : variable.keys) bytes += std::ssize(key) + 32;
  }
  return bytes;
}

Words MergeWords(const Words& a, const Words& b, const Unknown& cause, Unknowns& unknowns) {
  const auto same = [](const std::string& x, const std::string& y) { return Bare(x) == Bare(y); };
  const auto same_role = [&](const std::string& x, const std::string& y) {
    return same(x, y) || (!x.starts_with("--") && !y.starts_with("--"));
  };
  if (std::ranges::equal(a, b, same_role)) {
    Words merged = a;
    for (size_t i = 0; i < a.size(); ++i) {
      if (!same(a[i], b[i])) merged[i] = MarkEither({&a[i], 1}, {&b[i], 1}, cause, unknowns);
    }
    return merged;
  }
  const size_t shorter = std::min(a.size(), b.size());
  size_t head = 0;
  while (head < shorter && same(a[head], b[head])) ++head;
  size_t tail = 0;
  while (head + tail < shorter && same(a[a.size() - 1 - tail], b[b.size() - 1 - tail])) ++tail;
  // A value stays with its flag.
  while (tail > 0 && !a[a.size() - tail].starts_with("--")) --tail;
  Words merged(a.begin(), a.begin() + head);
  merged.push_back(MarkEither(Span(a).subspan(head, a.size() - head - tail),
                              Span(b).subspan(head, b.size() - head - tail), cause, unknowns));
  merged.insert(merged.end(), a.end() - tail, a.end());
  return merged;
}

void Merge(State& state, const State& other, const Unknown& cause, Unknowns& unknowns) {
  for (const auto& [name, variable] : other.variables) state.variables.try_emplace(name);
  const Variable unset;
  for (auto& [name, mine] : state.variables) {
    const auto found = other.variables.find(name);
    const Variable& theirs = found == other.variables.end() ? unset : found->second;
    mine.exported |= theirs.exported;
    if (mine.values == theirs.values && mine.keys == theirs.keys) continue;
    if (mine.is_associative || theirs.is_associative) {
      const std::string mark = MarkEither(mine.values, theirs.values, cause, unknowns);
      if (mine.keys != theirs.keys) mine.keys.clear();
      mine.values.assign(std::max<size_t>(mine.keys.size(), 1), mark);
      mine.is_associative = !mine.keys.empty();
    } else if (mine.is_array || theirs.is_array) {
      mine.is_array = true;
      mine.values = MergeWords(mine.values, theirs.values, cause, unknowns);
    } else {
      mine.values = {MergeText(absl::StrJoin(mine.values, " "), absl::StrJoin(theirs.values, " "),
                               cause, unknowns)};
    }
  }
}

}  // namespace ballast::formats::script
