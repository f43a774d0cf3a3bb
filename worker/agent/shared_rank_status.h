#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"
#include "worker/rank_status.h"

namespace ballast::agent {

// A `RankStatus` in shared memory. The worker reads it, and a trainer maps it by `descriptor()`.
class SharedRankStatus {
 public:
  static absl::StatusOr<SharedRankStatus> Create();

  int descriptor() const { return file_.get(); }
  const RankStatus& status() const { return *status_; }
  std::string_view PhaseName() const;

 private:
  struct Unmapper {
    void operator()(RankStatus* status) const;
  };

  FileDescriptor file_;
  std::unique_ptr<RankStatus, Unmapper> status_;
};

}  // namespace ballast::agent
