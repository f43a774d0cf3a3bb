#include "data/conversations/tally.h"

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::data {

void Tally::Count(Kind kind, const std::string& where, std::string_view detail) {
  if (counts_[kind].records++ > 0) return;
  counts_[kind].first = detail.empty() ? where : absl::StrCat(where, ", with ", Quoted(detail));
}

void Tally::Merge(const Tally& later) {
  for (size_t kind = 0; kind < counts_.size(); ++kind) {
    if (counts_[kind].records == 0) counts_[kind].first = later.counts_[kind].first;
    counts_[kind].records += later.counts_[kind].records;
  }
}

std::vector<std::string> Tally::Warnings() const {
  constexpr std::array<std::pair<const char*, const char*>, kKinds> kWords = {
      {{"skipped, for want of an answer to train on", "End each with an assistant's turn."},
       {"skipped, since the user and the assistant do not take turns",
        "Correct the order of the turns."},
       {"skipped, since no answer starts within --seq-length", "Raise that."},
       {"truncated to --seq-length", "Raise that to train on the whole."},
       {"found with a control token inside a message, which becomes that very token",
        "Remove it, unless it is meant."},
       {"found whose last answer ends with no control token, so it does not teach the model to "
        "stop",
        "Use a template whose end of turn is one of the tokenizer's special tokens."},
       {"found with tools, a call or an answer that the template leaves out",
        "Check them with `ballast tokenize --chat`, and use a template that writes them."}}};
  std::vector<std::string> warnings;
  for (size_t kind = 0; kind < counts_.size(); ++kind) {
    const auto& [records, first] = counts_[kind];
    if (records == 0) continue;
    warnings.push_back(absl::StrFormat("%s %s %s (%s%s). %s", Plural(records, "record"),
                                       records == 1 ? "is" : "are", kWords[kind].first,
                                       records == 1 ? "" : "first ", first, kWords[kind].second));
  }
  return warnings;
}

}  // namespace ballast::data
