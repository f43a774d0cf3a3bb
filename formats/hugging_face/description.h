#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/config.h"
#include "formats/hugging_face/families.h"
#include "formats/hugging_face/quantized.h"

namespace ballast::hugging_face {

// A config.json, and the model that it describes.
struct Description {
  Config config;
  const Family* family = nullptr;
  Architecture model;
  std::vector<int64_t> end_tokens;  // The config's eos_token_id.
  v1::Args dropout;                 // Both rates.
  // A sentence for each setting that changes how transformers trains the model, and not Ballast.
  std::vector<std::string> warnings;
  Quantization quantization;
};

// Interprets a config. If Ballast would compute anything differently, the error names the key.
absl::StatusOr<Description> Describe(Config config);

// Finds a family and a config that compute exactly `model`. If there is none, the error names the
// flags that prevent it. The config may have biases or a shared expert that `model` lacks, to be
// written as zeros.
absl::StatusOr<Description> FindFamily(const Architecture& model);

// Changes as few keys of a config as make it describe `model`. It returns nothing if its family
// cannot.
std::optional<Description> Amend(const Description& origin, const Architecture& model);

}  // namespace ballast::hugging_face
