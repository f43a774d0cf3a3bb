#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/config.h"
#include "formats/hugging_face/families.h"

namespace ballast::hugging_face {

// A config, and what it says.
struct Description {
  Config config;
  const Family* family = nullptr;
  Architecture model;
  std::vector<int64_t> end_tokens;
};

// Refuses by name whatever Ballast would compute differently.
absl::StatusOr<Description> Describe(Config config);

// A config that computes exactly `model`, or else the flags that stand in the way. It may have
// biases that `model` lacks, which must then be zero.
absl::StatusOr<Description> FindFamily(const Architecture& model);

}  // namespace ballast::hugging_face
