#pragma once

#include <optional>
#include <string>
#include <vector>

#include "features/layouts/candidates.h"
#include "features/layouts/flag_changes.h"
#include "features/resolve.h"

namespace ballast::features {

// A job with its layout taken out, and with all else that decides its results spelled out.
class OpenJob {
 public:
  // `kept` names the sizes that stay as the job has them. `facts` must outlive the object.
  OpenJob(v1::JobSpec spec, const v1::Facts& facts, std::vector<std::string> kept);

  // The job under some valid layout. If it has none, this is invalid and says why. If its model's
  // size is unknown, the plan has no `parameters`.
  const Resolution& example() const { return example_; }
  // It is complete only if the example is valid, and never has `overlap_pays`.
  const layouts::SearchSpace& space() const { return space_; }
  // What would change with the micro-batch size, which therefore stays. It may be empty.
  const std::string& micro_batch_decides() const { return micro_batch_decides_; }

  // The changes that give the job, as it was written, this layout.
  layouts::FlagChanges FlagsFor(const layouts::Layout& layout) const;
  v1::JobSpec SpecFor(const layouts::Layout& layout) const;

 private:
  // Resolves the job under the plainest layout, and drops what is wrong only with that.
  Resolution CheckAllButTheLayout() const;
  // Sets `example_`, and returns its layout, which points to `split_`.
  std::optional<layouts::Layout> FindExample();
  void ExplainNoLayout();
  void AskTheRules(const layouts::Layout& example);

  v1::JobSpec spec_;
  const v1::Facts& facts_;
  layouts::FlagChanges common_;  // What the flags of every layout begin with.
  layouts::SearchSpace space_;
  layouts::StageSplit split_;
  Resolution example_;
  std::string micro_batch_decides_;
};

}  // namespace ballast::features
