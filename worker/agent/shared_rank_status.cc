#include "worker/agent/shared_rank_status.h"

#include <sys/mman.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::agent {

absl::StatusOr<SharedRankStatus> SharedRankStatus::Create() {
  SharedRankStatus shared;
  shared.file_ = FileDescriptor(memfd_create("ballast-rank-status", MFD_CLOEXEC));
  void* memory = MAP_FAILED;
  if (shared.file_.valid() && ftruncate(shared.file_.get(), sizeof(RankStatus)) == 0) {
    memory = mmap(nullptr, sizeof(RankStatus), PROT_READ, MAP_SHARED, shared.file_.get(), 0);
  }
  if (memory == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Cannot share memory with a trainer: ", ErrnoText(errno), "."));
  }
  shared.status_.reset(static_cast<RankStatus*>(memory));
  return shared;
}

std::string_view SharedRankStatus::PhaseName() const {
  const auto index = static_cast<size_t>(status_->phase.load());
  return index < kPhaseNames.size() ? kPhaseNames[index] : "unknown";
}

void SharedRankStatus::Unmapper::operator()(RankStatus* status) const {
  munmap(status, sizeof *status);
}

}  // namespace ballast::agent
