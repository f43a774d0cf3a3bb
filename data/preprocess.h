#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "data/indexed_writer.h"
#include "formats/tokenizer/tokenizer.h"

namespace ballast::data {

struct PreprocessOptions {
  std::vector<std::string> inputs;
  std::string json_key = "text";
  std::optional<int32_t> appended_id;  // After each document.
  int threads = 1;
  // Called on the caller's thread with the bytes of the inputs, as stored, that have been read.
  std::function<void(int64_t)> on_progress = [](int64_t) {};
};

// Tokenizes the inputs on several threads, and gives the writer their documents in order. Each line
// of JSON Lines is a document of one sequence. A text file is one document, in short sequences so
// that `split` can divide it. The result does not depend on the threads, nor the memory on the
// files.
absl::Status Preprocess(const PreprocessOptions& options, const Tokenizer& tokenizer,
                        IndexedWriter& writer);

}  // namespace ballast::data
