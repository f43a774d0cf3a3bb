#include "worker/agent/status_page.h"

#include <sys/mman.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::agent {

absl::StatusOr<StatusPage> StatusPage::Create() {
  StatusPage page;
  page.file_ = FileDescriptor(memfd_create("ballast-rank-status", MFD_CLOEXEC));
  void* memory = MAP_FAILED;
  if (page.file_.valid() && ftruncate(page.file_.get(), sizeof(RankStatus)) == 0) {
    memory = mmap(nullptr, sizeof(RankStatus), PROT_READ, MAP_SHARED, page.file_.get(), 0);
  }
  if (memory == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Cannot share memory with a trainer: ", ErrnoText(errno), "."));
  }
  page.status_.reset(static_cast<RankStatus*>(memory));
  return page;
}

std::string_view StatusPage::PhaseName() const {
  const auto index = static_cast<size_t>(status_->phase.load());
  return index < kPhaseNames.size() ? kPhaseNames[index] : "unknown";
}

void StatusPage::Unmapper::operator()(RankStatus* status) const { munmap(status, sizeof *status); }

}  // namespace ballast::agent
