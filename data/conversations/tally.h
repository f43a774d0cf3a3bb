#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/corpus.h"

namespace ballast::data {

// Counts the records that a user should hear of, and remembers the first of each kind.
class Tally {
 public:
  enum Kind {
    kNoAnswer,
    kOutOfOrder,
    kAnswerCutOff,
    kTruncated,
    kControlToken,
    kNeverStops,
    kIncomplete,
    kKinds
  };

  // `where` is such as "'a.jsonl', line 3". `detail` is the control token.
  void Count(Kind kind, const std::string& where, std::string_view detail = "");
  void Merge(const Tally& later);

  int64_t skipped() const {
    return counts_[kNoAnswer].records + counts_[kOutOfOrder].records +
           counts_[kAnswerCutOff].records;
  }
  int64_t truncated() const { return counts_[kTruncated].records; }
  // A sentence or two for each kind that has a record.
  std::vector<std::string> Warnings() const;

 private:
  struct Counted {
    int64_t records = 0;
    std::string first;
  };

  std::array<Counted, kKinds> counts_;
};

}  // namespace ballast::data
