#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "formats/megatron/saved_args.h"

namespace ballast::megatron {

struct JobFlags {
  // The model, the recipe, the schedule and the data, as Megatron ran them. Each value is within
  // its flag's range. The tokenizer is NullTokenizer, since only a caller can look for files.
  v1::Args args;
  // Each is the rest of a sentence that starts with the checkpoint's name.
  std::vector<std::string> warnings;
  // The saved arguments that shape only the training, and that Ballast lacks.
  std::vector<std::string> lacking;
};

// Each flag takes the saved argument of its name, unless Megatron means something else by it. An
// error's message lacks its subject. `scheduler` is the saved `opt_param_scheduler`, if any.
absl::StatusOr<JobFlags> JobFlagsOf(const SavedArgs& saved, const Value& scheduler);

}  // namespace ballast::megatron
