#include "server/page/job_cache.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "features/resolve.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/coordinator/coordinator.h"

namespace ballast::server::page {
namespace {

using google::protobuf::util::MessageDifferencer;

constexpr size_t kMaxJobs = 32;
constexpr int kMaxReadsPerView = 256;
// The coordinator's mutex is not fair: a thread that waits for it needs time to wake and take it.
constexpr absl::Duration kPauseBetweenReads = absl::Microseconds(200);

// Adds the job's new events to `history`. Returns whether it has read all of them.
absl::StatusOr<bool> ReadEvents(Coordinator& coordinator, const std::string& job_id,
                                History& history) {
  for (int read = 0; read < kMaxReadsPerView; ++read) {
    ABSL_ASSIGN_OR_RETURN(const Coordinator::EventPage page,
                          coordinator.Events(job_id, history.cursor(), absl::ZeroDuration()));
    if (page.events.empty()) return true;
    for (const v1::Event& event : page.events) history.Add(event);
    absl::SleepFor(kPauseBetweenReads);
  }
  return false;
}

}  // namespace

struct JobCache::Entry {
  explicit Entry(std::string id) : job_id(std::move(id)) {}

  const std::string job_id;
  absl::Mutex mutex;  // It guards all of the members below.
  History history;
  // The diagnostics, and what they were resolved from.
  std::optional<std::vector<v1::Diagnostic>> diagnostics;
  v1::JobSpec spec;
  v1::Facts facts;
};

absl::StatusOr<JobView> JobCache::View(const std::string& job_id) {
  // This comes first, so that an ended job's history is whole and an unknown id evicts nothing.
  ABSL_ASSIGN_OR_RETURN(Coordinator::JobDetails details, coordinator_.Describe(job_id));
  const std::shared_ptr<Entry> entry = FindOrInsert(job_id);
  const absl::MutexLock lock(entry->mutex);
  if (!entry->diagnostics || !MessageDifferencer::Equals(entry->spec, details.spec) ||
      !MessageDifferencer::Equals(entry->facts, details.facts)) {
    entry->diagnostics = features::Resolve(details.spec, details.facts).diagnostics;
    entry->spec = std::move(details.spec);
    entry->facts = std::move(details.facts);
  }
  ABSL_ASSIGN_OR_RETURN(const bool caught_up, ReadEvents(coordinator_, job_id, entry->history));
  return JobView{.job = std::move(details.job),
                 .loads = std::move(details.loads),
                 .diagnostics = *entry->diagnostics,
                 .history = entry->history,
                 .caught_up = caught_up};
}

std::shared_ptr<JobCache::Entry> JobCache::FindOrInsert(const std::string& job_id) {
  const absl::MutexLock lock(mutex_);
  const auto found = std::ranges::find(entries_, job_id, &Entry::job_id);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.push_front(std::make_shared<Entry>(job_id));
    if (entries_.size() > kMaxJobs) entries_.pop_back();
  }
  return entries_.front();
}

}  // namespace ballast::server::page
