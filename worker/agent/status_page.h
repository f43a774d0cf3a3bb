#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"
#include "worker/rank_status.h"

namespace ballast::agent {

// A `RankStatus` in memory that a trainer can map through a descriptor.
class StatusPage {
 public:
  static absl::StatusOr<StatusPage> Create();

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
