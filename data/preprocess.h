#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "data/indexed_writer.h"
#include "formats/tokenizer/tokenizer.h"

namespace ballast::data {

struct PreprocessOptions {
  std::vector<std::string> inputs;
  std::vector<std::string> json_keys = {"text"};
  std::optional<int32_t> appended_id;  // If set, this id ends each document (--append-eod).
  int threads = 1;
  // It is called on the caller's thread with the number of input bytes read, before decompression.
  std::function<void(int64_t)> on_progress = [](int64_t) {};
};

// Tokenizes the inputs on several threads, and gives each key's writer its documents in order.
// Each line of JSON Lines is a document of one sequence. A text file is one document, in short
// sequences so that `split` can divide it. The result does not depend on the number of threads, and
// memory does not grow with the files.
absl::Status Preprocess(const PreprocessOptions& options, const formats::Tokenizer& tokenizer,
                        std::span<const std::unique_ptr<IndexedWriter>> writers);

}  // namespace ballast::data
