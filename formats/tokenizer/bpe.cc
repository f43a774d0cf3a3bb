#include "formats/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "formats/tokenizer/characters.h"

namespace ballast::formats {
namespace {

uint64_t PairOf(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

// Finds the first metaspace that follows another character, or returns npos.
size_t EndOfMarkedWord(std::string_view text) {
  size_t at = 0;
  while (text.substr(at).starts_with(kMetaspace)) at += kMetaspace.size();
  return text.find(kMetaspace, at);
}

}  // namespace

Bpe::Bpe(const BpeModel& model)
    : byte_level_(model.byte_level),
      ignore_merges_(model.ignore_merges),
      unknown_(model.unknown),
      fuse_unknown_(model.fuse_unknown),
      splits_at_metaspace_(!model.byte_level && !model.ignore_merges &&
                           model.ids.contains(kMetaspace) &&
                           (model.unknown >= 0 || model.byte_fallback)) {
  int32_t size = 0;
  ids_.reserve(model.ids.size());
  for (const auto& [spelling, id] : model.ids) {
    size = std::max(size, id + 1);
    if (!byte_level_) {
      ids_.emplace(spelling, id);
      if (EndOfMarkedWord(spelling) != std::string_view::npos) splits_at_metaspace_ = false;
    } else if (std::optional<std::string> bytes = BytesOfSpelling(spelling)) {
      ids_.emplace(*std::move(bytes), id);
    }
  }
  whole_ = std::vector<std::atomic<Whole>>(size);
  rules_.reserve(model.merges.size());
  int32_t rank = 0;
  for (const BpeModel::Merge& merge : model.merges) {
    rules_[PairOf(merge.left, merge.right)] = {rank++, merge.result};
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = byte_level_           ? IdOf(std::string(1, static_cast<char>(byte)))
                      : model.byte_fallback ? IdOf(absl::StrFormat("<0x%02X>", byte))
                                            : -1;
  }
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& ids) const {
  while (!word.empty()) {
    const std::string_view part =
        splits_at_metaspace_ ? word.substr(0, EndOfMarkedWord(word)) : word;
    EncodeOne(part, ids);
    word.remove_prefix(part.size());
  }
}

void Bpe::EncodeOne(std::string_view word, std::vector<int32_t>& ids) const {
  const int32_t id = IdOf(word);
  const Whole known = id < 0 ? Whole::kNo : whole_[id].load(std::memory_order_relaxed);
  if (known == Whole::kYes || (id >= 0 && ignore_merges_)) {
    ids.push_back(id);
    return;
  }
  const size_t first = ids.size();
  AppendSymbols(word, ids);
  MergeFrom(first, ids);
  if (known == Whole::kUntried) {
    const bool whole = ids.size() == first + 1 && ids.back() == id;
    whole_[id].store(whole ? Whole::kYes : Whole::kNo, std::memory_order_relaxed);
  }
}

void Bpe::AppendSymbols(std::string_view word, std::vector<int32_t>& ids) const {
  const auto id_of_byte = [this](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  bool after_unknown = false;
  for (size_t at = 0; at < word.size();) {
    const std::string_view symbol = word.substr(at, byte_level_ ? 1 : NextCharacter(word, at) - at);
    at += symbol.size();
    const bool fuses = std::exchange(after_unknown, false) && fuse_unknown_;
    if (const int32_t id = byte_level_ ? id_of_byte(symbol.front()) : IdOf(symbol); id >= 0) {
      ids.push_back(id);
    } else if (std::ranges::all_of(symbol, [&](char byte) { return id_of_byte(byte) >= 0; })) {
      for (const char byte : symbol) ids.push_back(id_of_byte(byte));
    } else if (unknown_ >= 0) {
      if (!fuses) ids.push_back(unknown_);
      after_unknown = true;
    }
  }
}

void Bpe::MergeFrom(size_t first, std::vector<int32_t>& ids) const {
  struct Link {
    int32_t previous;
    int32_t next;
    Rule rule;  // The merge of this symbol with the next.
  };
  constexpr Rule kNoRule{-1, -1};
  constexpr int32_t kGone = -1;
  int32_t* symbols = ids.data() + first;
  const auto count = static_cast<int32_t>(ids.size() - first);
  absl::InlinedVector<Link, 32> links(count);
  // Each entry packs a merge's rank and position. Some entries are out of date.
  absl::InlinedVector<uint64_t, 64> heap;
  const auto offer = [&](int32_t at) {
    Link& link = links[at];
    const auto found =
        link.next < count ? rules_.find(PairOf(symbols[at], symbols[link.next])) : rules_.end();
    link.rule = found == rules_.end() ? kNoRule : found->second;
    if (found == rules_.end()) return;
    heap.push_back(PairOf(link.rule.rank, at));
    std::ranges::push_heap(heap, std::greater());
  };
  for (int32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1, kNoRule};
    offer(at);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const uint64_t best = heap.back();
    heap.pop_back();
    const auto at = static_cast<int32_t>(best);
    Link& link = links[at];
    if (PairOf(link.rule.rank, at) != best) continue;
    symbols[at] = link.rule.result;
    symbols[link.next] = kGone;
    links[link.next].rule = kNoRule;
    link.next = links[link.next].next;
    if (link.next < count) links[link.next].previous = at;
    if (link.previous >= 0) offer(link.previous);
    offer(at);
  }
  ids.resize(std::remove(symbols, symbols + count, kGone) - ids.data());
}

int32_t Bpe::IdOf(std::string_view text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? -1 : found->second;
}

}  // namespace ballast::formats
