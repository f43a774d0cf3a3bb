#pragma once

#include <initializer_list>
#include <vector>

#include "ballast/v1/flag.pb.h"
#include "ballast/v1/job.pb.h"
#include "common/flags.h"

// Which flags belong to a model rather than to the job that trains it. Each flag's declaration in
// job.proto gives it a role, which says what the flag affects.
namespace ballast::plan {

// The flags of `Args` that have one of these roles, in order of declaration.
std::vector<Flag> FlagsWithRole(std::initializer_list<v1::FlagOptions::Role> roles);

// Keeps those of a plan's flags that describe the model's shape, the function that it computes and
// its tokenizer. A flag of the first two kinds is left out if it is at its default, so that it does
// not count as given.
v1::Args ModelFlagsOf(const v1::Args& args);

// The samples that one step stands for in the lengths of the learning-rate schedule.
inline int ScheduleBatchSize(const v1::Args& args) {
  return args.has_lr_schedule_batch_size() ? args.lr_schedule_batch_size()
                                           : args.global_batch_size();
}

// The flags that a loaded model supplies to a job. A job that chooses a tokenizer of its own gets
// none of the flags of the model's tokenizer.
v1::Args SuppliedFlags(v1::Args model, bool job_names_tokenizer);

// Whether each MLP has a gate matrix beside its up matrix.
inline bool HasGatedMlp(const v1::Args& args) {
  return args.swiglu() || args.geglu() || args.gelu_tanh() || args.quick_geglu();
}
// Whether the MLP applies GELU with no gate, in one of the two forms that `openai-gelu` chooses.
inline bool HasGeluMlp(const v1::Args& args) { return !HasGatedMlp(args) && !args.squared_relu(); }

}  // namespace ballast::plan
