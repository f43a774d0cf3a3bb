#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace ballast::formats {

struct BpeModel {
  struct Merge {
    int32_t left = 0;
    int32_t right = 0;
    int32_t result = 0;
  };

  absl::flat_hash_map<std::string, int32_t> ids;  // The keys are spelled as in the file.
  std::vector<Merge> merges;                      // Earlier merges have priority.
  bool byte_level = false;     // A word starts as its bytes, not as its characters.
  bool byte_fallback = false;  // A character that is no token becomes <0xE4> and the like.
  bool ignore_merges = false;  // A word that is a token is taken whole.
  int32_t unknown = -1;        // The id of <unk>. If it is -1, text without a token is dropped.
  bool fuse_unknown = false;
};

// Byte-pair encoding: joins the adjacent pair of the best rank, the leftmost first, until none is
// left. It takes O(n log n) for a word of n symbols. Thread-safe.
class Bpe {
 public:
  explicit Bpe(const BpeModel& model);

  void Encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  enum class Whole : uint8_t { kUntried, kYes, kNo };
  struct Rule {
    int32_t rank;
    int32_t result;
  };

  void EncodeOne(std::string_view word, std::vector<int32_t>& ids) const;
  void AppendSymbols(std::string_view word, std::vector<int32_t>& ids) const;
  void MergeFrom(size_t first, std::vector<int32_t>& ids) const;
  int32_t IdOf(std::string_view text) const;

  absl::flat_hash_map<std::string, int32_t> ids_;  // The keys are decoded text.
  absl::flat_hash_map<uint64_t, Rule> rules_;      // The keys are pairs of ids.
  std::array<int32_t, 256> byte_ids_{};
  bool byte_level_;
  bool ignore_merges_;
  int32_t unknown_;
  bool fuse_unknown_;
  // It is true if no token has a metaspace after a letter, so text can be split into words there.
  bool splits_at_metaspace_;
  // Whether merging a token's own text gives that token. Most words are single tokens, and
  // with this cache are merged only once. All threads would store the same answer.
  mutable std::vector<std::atomic<Whole>> whole_;
};

}  // namespace ballast::formats
