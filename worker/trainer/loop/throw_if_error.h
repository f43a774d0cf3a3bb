#pragma once

#include <stdexcept>
#include <string>

#include "absl/status/status.h"

namespace ballast::trainer {

// A read has failed for a cause that may pass, so the job restarts.
class StorageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The readers of files return a status, while the trainer fails by exceptions, as libtorch does.
inline void ThrowIfError(const absl::Status& status) {
  if (absl::IsUnavailable(status)) throw StorageError(std::string(status.message()));
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace ballast::trainer
