#pragma once

#include <stdexcept>
#include <string>

#include "absl/status/status.h"

namespace ballast::trainer {

// The readers of files return a status, while the trainer fails by exceptions, as libtorch does.
inline void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace ballast::trainer
