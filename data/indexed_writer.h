#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "formats/files/output_file.h"

namespace ballast::data {

// Writes a .bin/.idx pair as Megatron's builder does, under temporary names until `Commit`. Its
// memory grows only with the number of documents that are not exactly one sequence.
class IndexedWriter {
 public:
  // Ids are stored as int32 if `wide`, and else as uint16, which they must fit.
  static absl::StatusOr<std::unique_ptr<IndexedWriter>> Create(std::string prefix, bool wide);
  ~IndexedWriter() { Discard(); }

  absl::Status AddSequence(std::span<const int32_t> ids);
  // Makes a document of the sequences added since the last call. There may be none.
  void EndDocument();

  // Replaces any pair at the prefix. Even after a crash, no .idx is left with the wrong .bin.
  absl::Status Commit();
  // Removes what is not committed. Unlike the rest, it may be called from any thread.
  void Discard();

  int64_t documents() const { return documents_; }
  int64_t tokens() const { return tokens_; }

 private:
  IndexedWriter(std::string prefix, bool wide);
  std::string Partial(const char* extension) const { return prefix_ + extension + partial_suffix_; }
  absl::Status Flush(size_t above_bytes);
  absl::Status FinishIndex();

  const std::string prefix_;
  const std::string partial_suffix_;
  const bool wide_;
  std::optional<formats::OutputFile> data_;
  std::optional<formats::OutputFile> index_;
  std::string data_buffer_;
  std::string index_buffer_;
  int64_t tokens_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  int64_t document_start_ = 0;
  // The number of sequences in each document that does not have exactly one.
  std::map<int64_t, int64_t> other_sizes_;
  std::mutex names_mutex_;  // Held while the files are renamed or removed.
};

}  // namespace ballast::data
