#include "formats/script/unknowns.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ballast::formats::script {
namespace {

// A mark is kStart, its kind, its number and kEnd.
constexpr char kStart = '\0';
constexpr char kEnd = '\1';

std::string MarkText(Unknown::Kind kind, std::string_view id) {
  return absl::StrCat(std::string{kStart, kind}, id, std::string{kEnd});
}

// Calls `visit(piece, is_mark)` for the pieces of the text, in order.
template <typename Visit>
void ForEachPiece(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const bool is_mark = text[0] == kStart;
    size_t size = std::min(text.find(is_mark ? kEnd : kStart), text.size());
    if (is_mark && size < text.size()) ++size;
    if (!is_mark || size > 3) visit(text.substr(0, size), is_mark);
    text.remove_prefix(size);
  }
}

std::string_view IdOf(std::string_view mark) { return mark.substr(2, mark.size() - 3); }

}  // namespace

std::string Unknowns::Mark(const Unknown& unknown) {
  const auto [entry, added] = ids_.emplace(unknown, all_.size());
  if (added) all_.push_back(unknown);
  return MarkText(unknown.kind, absl::StrCat(entry->second));
}

std::vector<Unknown> Unknowns::In(std::string_view text) const {
  constexpr size_t kMost = 64;
  std::vector<Unknown> found;
  std::set<std::string_view> seen;
  ForEachPiece(text, [&](std::string_view piece, bool is_mark) {
    size_t id = 0;
    if (!is_mark || !absl::SimpleAtoi(IdOf(piece), &id) || id >= all_.size()) return;
    const auto kind = static_cast<Unknown::Kind>(piece[1]);
    if (found.size() >= kMost * (kind == Unknown::kOpaque ? 2 : 1)) return;
    if (seen.insert(piece).second) found.emplace_back(all_[id]).kind = kind;
  });
  return found;
}

Unknown Unknowns::Cause(std::string_view text) const {
  const std::vector<Unknown> found = In(text);
  const auto opaque = std::ranges::find(found, Unknown::kOpaque, &Unknown::kind);
  if (opaque != found.end()) return *opaque;
  return found.empty() ? Unknown{} : found.front();
}

bool HasMark(std::string_view text, Unknown::Kind kind) {
  const std::array<char, 2> start = {kStart, kind};
  return absl::StrContains(text, std::string_view(start.data(), start.size()));
}

std::string Bare(std::string_view text) {
  std::string bare;
  ForEachPiece(text, [&](std::string_view piece, bool is_mark) {
    if (!is_mark || piece[1] == Unknown::kOpaque) bare += piece;
  });
  return bare;
}

std::string KnownPart(std::string_view text) {
  std::string known;
  ForEachPiece(text, [&](std::string_view piece, bool is_mark) {
    if (!is_mark) known += piece;
  });
  return known;
}

std::optional<bool> IsEmpty(std::string_view text) {
  if (!KnownPart(text).empty()) return false;
  return IsOpaque(text) ? std::nullopt : std::optional(true);
}

std::string FirstMarkAs(std::string_view text, Unknown::Kind kind) {
  std::string mark;
  ForEachPiece(IsOpaque(text) ? Bare(text) : text, [&](std::string_view piece, bool is_mark) {
    if (is_mark && mark.empty()) mark = MarkText(kind, IdOf(piece));
  });
  return mark;
}

}  // namespace ballast::formats::script
