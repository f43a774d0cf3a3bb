#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "formats/tokenizer/tokenizer.h"
#include "layout/data_split.h"

namespace ballast::data {

// A corpus as one array of token ids, with its documents back to back.
class Tokens {
 public:
  virtual ~Tokens() = default;

  // The range of tokens in each split. Splits end between documents, except in a plain text file.
  virtual std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const = 0;

  virtual void Read(int64_t first, std::span<int64_t> ids) const = 0;
  // Takes what was read of a mapped file out of this process's resident memory.
  virtual void Release() const {}
  virtual int64_t size() const = 0;
  // Plain text is one document.
  virtual int64_t documents() const { return 1; }
  // A document's first token, or `size()` for the one past the last. It lies in [0, size()] even if
  // the index is damaged.
  virtual int64_t DocumentStart(int64_t document) const { return document == 0 ? 0 : size(); }

  // The most memory that opening and reading take.
  virtual int64_t ResidentBytes() const { return 0; }
};

// Opens a tokenizer once, and only for text: indexed data needs none of its files.
class LazyTokenizer {
 public:
  explicit LazyTokenizer(v1::TokenizerPatch patch) : patch_(std::move(patch)) {}

  const v1::TokenizerPatch& patch() const { return patch_; }
  absl::StatusOr<const formats::Tokenizer*> Get();
  // The most memory that opening it took.
  int64_t ResidentBytes() const;

 private:
  v1::TokenizerPatch patch_;
  std::unique_ptr<formats::Tokenizer> tokenizer_;
};

// Opens a text file, a JSON Lines file, or a .bin/.idx pair by its prefix or by either name.
// Returns NotFound if none of those exists.
absl::StatusOr<std::unique_ptr<Tokens>> OpenTokens(const std::filesystem::path& path,
                                                   LazyTokenizer& tokenizer,
                                                   bool checks_whole_index);

// Memory-maps a Megatron indexed dataset, after checking its index, or only that index's two ends.
// With `by_sequence`, each sequence counts as a document.
absl::StatusOr<std::unique_ptr<Tokens>> OpenIndexedTokens(const std::string& prefix,
                                                          bool checks_whole_index = true,
                                                          bool by_sequence = false);

// Tokenizes a file into memory. In JSON Lines, each line's "text" is a document.
absl::StatusOr<std::unique_ptr<Tokens>> OpenTextTokens(const std::filesystem::path& path,
                                                       LazyTokenizer& tokenizer);
absl::StatusOr<std::unique_ptr<Tokens>> OpenTextTokens(const std::filesystem::path& path,
                                                       const v1::TokenizerPatch& tokenizer);

}  // namespace ballast::data
