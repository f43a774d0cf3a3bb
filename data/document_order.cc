#include "data/document_order.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ballast::data {
namespace {

// The documents of the window that holds a token, cut to `split`, in the file's order.
std::vector<layout::Range> WindowAround(const Tokens& tokens, layout::Range split, int64_t shift,
                                        int64_t token) {
  const int64_t count = tokens.documents();
  const auto ends = std::views::iota(int64_t{1}, count + 1);
  const int64_t document =
      std::ranges::upper_bound(ends, token, {},
                               [&tokens](int64_t next) { return tokens.DocumentStart(next); }) -
      ends.begin();
  const int64_t first = document - (document + shift) % kShuffledDocuments;
  std::vector<layout::Range> window;
  for (int64_t i = std::max<int64_t>(0, first); i < std::min(count, first + kShuffledDocuments);
       ++i) {
    const layout::Range whole{tokens.DocumentStart(i), tokens.DocumentStart(i + 1)};
    if (whole.end < whole.begin) return {};
    if (const layout::Range part = layout::Intersect(whole, split); !part.empty())
      window.push_back(part);
  }
  return window;
}

}  // namespace

std::optional<std::vector<layout::Range>> ShuffledRuns(const Tokens& tokens, layout::Range split,
                                                       layout::RandomKey key,
                                                       layout::Range wanted) {
  const auto shift = static_cast<int64_t>(
      tokens.documents() > kShuffledDocuments ? key.With("shift").value % kShuffledDocuments : 0);
  std::vector<layout::Range> runs;
  while (!wanted.empty()) {
    std::vector<layout::Range> window = WindowAround(tokens, split, shift, wanted.begin);
    if (window.empty() || window.front().begin > wanted.begin || window.back().end <= wanted.begin)
      return std::nullopt;
    int64_t position = window.front().begin;
    // This is Fisher and Yates's shuffle, which stops once the wanted tokens are placed.
    const layout::RandomKey order = key.With(position);
    for (size_t i = 0; i < window.size() && position < wanted.end; position += window[i++].size()) {
      std::swap(window[i], window[i + order.With(i).value % (window.size() - i)]);
      const layout::Range part = layout::Intersect({position, position + window[i].size()}, wanted);
      const int64_t offset = window[i].begin - position;
      if (!part.empty()) runs.push_back({part.begin + offset, part.end + offset});
    }
    wanted.begin = std::min(position, wanted.end);
  }
  return runs;
}

}  // namespace ballast::data
