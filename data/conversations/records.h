#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "data/conversations/tally.h"
#include "layout/samples.h"

namespace ballast::data {

// One source's tokenized records, in their order. None of its samples is longer than `seq-length`.
class Records {
 public:
  virtual ~Records() = default;

  virtual int64_t size() const = 0;
  // The most tokens that a record adds.
  virtual int64_t TokensOf(int64_t record) const = 0;
  virtual absl::Status Append(int64_t record, layout::Samples& samples) const = 0;
  // The most memory that opening and reading take.
  virtual int64_t ResidentBytes() const { return 0; }
};

class RecordEncoder;

// Tokenizes a file of records into memory, less those that are skipped.
absl::StatusOr<std::unique_ptr<Records>> ReadRecords(const std::filesystem::path& path, bool pairs,
                                                     const RecordEncoder& encoder, Tally& tally);

}  // namespace ballast::data
