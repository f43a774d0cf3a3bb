#include "cli/display/job_table.h"

#include "absl/strings/str_cat.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "protocol/job_state.h"

namespace ballast::cli {

void PrintJobs(std::span<const v1::Job> jobs, bool json) {
  if (json) {
    for (const v1::Job& job : jobs) PrintJson(job);
    return;
  }
  std::vector<std::vector<std::string>> rows = {{"ID", "NAME", "USER", "STATE", "RANKS", "DEVICE",
                                                 "PRIORITY", "ATTEMPT", "STEP", "SAVED", "REASON"}};
  for (const v1::Job& job : jobs) {
    rows.push_back({job.job_id(), Shortened(job.name(), 40), Shortened(job.user(), 20),
                    absl::AsciiStrToUpper(StateWord(job.state())), absl::StrCat(job.world_size()),
                    job.device().empty() ? "-" : job.device(), absl::StrCat(job.priority()),
                    absl::StrCat(job.attempt()),
                    absl::StrCat(job.iteration(), "/", job.train_iters()),
                    job.checkpoint_iteration() > 0 ? absl::StrCat(job.checkpoint_iteration()) : "-",
                    job.reason()});
  }
  PrintTable(rows);
}

}  // namespace ballast::cli
