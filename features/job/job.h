#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "ballast/v1/plan.pb.h"
#include "layout/rank_grid.h"
#include "plan/batch_sizes.h"

namespace ballast::features {

// Flags by their names without leading dashes. A test checks every name that these folders use.
using FlagNames = std::vector<std::string>;

// A job on its way through `Resolve`: its flags so far, and what has been found wrong with it.
class Job {
 public:
  explicit Job(const v1::Facts& facts) : facts_(facts) {}

  const v1::Facts& facts() const { return facts_; }
  const v1::JobSpec& spec() const { return spec_; }
  v1::JobSpec& mutable_spec() { return spec_; }
  const v1::Args& args() const { return spec_.args(); }
  v1::Args& mutable_args() { return *spec_.mutable_args(); }

  // The layout of ranks that the flags ask for so far. Its sizes need not divide the world size.
  layout::RankGrid grid() const;
  // The data-parallel size, or 0 if the tensor and pipeline sizes do not divide the world size.
  int WholeDataParallelSize() const;

  // The micro-batches that each rank runs in a step, or 0 if the flags do not say.
  int64_t MicroBatches() const;

  // Whether the user gave the flag, implemented or not. A switch given as false does not count.
  bool Given(const std::string& flag) const { return given_.contains(flag); }
  void MarkGiven(const std::string& flag) { given_.insert(flag); }
  void MarkNotGiven(const std::string& flag) { given_.erase(flag); }

  // Whether the job's own text has that name, at any value. A loaded model or an alias does not.
  bool Named(const std::string& flag) const { return named_.contains(flag); }
  void set_named(std::set<std::string> flags) { named_ = std::move(flags); }

  // Megatron refuses an expert bias on softmax scores, and MindSpeed-LLM's softmax_topk has one.
  bool allows_bias_on_softmax() const { return allows_bias_on_softmax_; }
  void AllowBiasOnSoftmax() { allows_bias_on_softmax_ = true; }

  // Whether the job goes on from a checkpoint's step, as far as the facts tell.
  bool resumes() const { return facts_.has_checkpoint() && !args().finetune(); }
  // How far the run has come when the job starts.
  const v1::TrainingProgress& start() const {
    return resumes() ? facts_.checkpoint().progress() : v1::TrainingProgress::default_instance();
  }
  BatchSchedule batch_schedule() const {
    return plan::BatchScheduleOf(args()).value_or(BatchSchedule());
  }
  // What divides the global batch size of every step to come, and that of evaluations.
  int64_t BatchDivisor() const;

  // A run keeps these flags as it began: for one that a resumed job changes, this reports an error
  // in place of any warning. `why` completes "A resumed run keeps ...".
  void RequireSavedValue(const std::string& flag, std::string_view why);

  // A flag is unusable if it is missing or faulty, or derives from one that is. Later diagnostics
  // about it are dropped, so that one mistake gives one error.
  bool Usable(const FlagNames& flags) const;
  void MarkUnusable(const std::string& flag) { unusable_.insert(flag); }

  // Each message names the cause, then the fix.
  void Error(const FlagNames& flags, std::string_view message);
  void Warning(const FlagNames& flags, std::string_view message);
  void Note(const FlagNames& flags, std::string_view message);
  void Report(v1::Diagnostic::Severity severity, const FlagNames& flags, std::string_view message);

  // Reports an error if `flag` is given without `other`.
  void Requires(const std::string& flag, const std::string& other, std::string_view why);
  // Reports an error if both are given.
  void Excludes(const std::string& flag, const std::string& other, std::string_view why);

  // Unless `has_effect`, warns that each given one of `flags` does nothing without `needed`.
  void WarnIfIdle(const FlagNames& flags, bool has_effect, const std::string& needed,
                  std::string_view needed_value = "");

  bool valid() const;
  const std::vector<v1::Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  const v1::Facts& facts_;
  v1::JobSpec spec_;
  std::set<std::string> given_;
  std::set<std::string> named_;
  bool allows_bias_on_softmax_ = false;
  std::set<std::string> unusable_;
  std::vector<v1::Diagnostic> diagnostics_;
};

// Whether the flags ask for ZeRO-3, and whether for that or ZeRO-2.
inline bool ShardsWeights(const v1::Args& args) {
  return args.enable_zero3() || (args.use_megatron_fsdp() &&
                                 args.data_parallel_sharding_strategy() == "optim_grads_params");
}
inline bool ShardsGradients(const v1::Args& args) {
  return ShardsWeights(args) ||
         (args.use_megatron_fsdp() && args.data_parallel_sharding_strategy() == "optim_grads");
}

inline bool Evaluates(const v1::Args& args) {
  return (args.has_eval_interval() || args.skip_train()) && args.eval_iters() > 0;
}

}  // namespace ballast::features
