#include "features/job/job.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "plan/read.h"
#include "protocol/diagnostic.h"

namespace ballast::features {

layout::RankGrid Job::grid() const { return plan::GridOf(spec_.world_size(), args()); }

int Job::WholeDataParallelSize() const {
  const layout::RankGrid ranks = grid();
  const int size = ranks.data_parallel();
  return size * ranks.context_parallel * ranks.tensor_parallel * ranks.stages == ranks.world ? size
                                                                                             : 0;
}

int64_t Job::BatchDivisor() const {
  // Until `load` has been read, the job may be at any step.
  const bool may_resume = !args().load().empty() && !facts_.load_is_known() && !resumes();
  return std::gcd(
      batch_schedule().CommonDivisor(may_resume ? INT64_MAX : start().consumed_samples()),
      args().global_batch_size());
}

int64_t Job::MicroBatches() const {
  const int64_t round = int64_t{args().micro_batch_size()} * WholeDataParallelSize();
  return round > 0 ? args().global_batch_size() / round : 0;
}

bool Job::Usable(const FlagNames& flags) const {
  return std::ranges::none_of(flags,
                              [this](const std::string& flag) { return unusable_.contains(flag); });
}

void Job::Error(const FlagNames& flags, std::string_view message) {
  Report(v1::Diagnostic::ERROR, flags, message);
}

void Job::Warning(const FlagNames& flags, std::string_view message) {
  Report(v1::Diagnostic::WARNING, flags, message);
}

void Job::Note(const FlagNames& flags, std::string_view message) {
  Report(v1::Diagnostic::NOTE, flags, message);
}

void Job::Requires(const std::string& flag, const std::string& other, std::string_view why) {
  if (!Given(flag) || Given(other)) return;
  Error({flag, other}, absl::StrFormat("--%s requires --%s: %s. Add --%s, or remove --%s.", flag,
                                       other, why, other, flag));
}

void Job::Excludes(const std::string& flag, const std::string& other, std::string_view why) {
  if (!Given(flag) || !Given(other)) return;
  Error({flag, other}, absl::StrFormat("--%s cannot be combined with --%s: %s. Remove one of them.",
                                       flag, other, why));
}

void Job::RequireSavedValue(const std::string& flag, std::string_view why) {
  if (!resumes() || args().skip_train() || facts_.is_rerun()) return;
  const Flag declared = *FindFlag(v1::Args::descriptor(), flag);
  const auto shown = [&declared](const v1::Args& all) {
    return declared.IsPresent(all) ? Printable(declared.Text(all)) : "no value";
  };
  if (shown(args()) == shown(facts_.checkpoint().args())) return;
  Error(
      {flag, "load"},
      absl::StrFormat("--%s is %s, and the checkpoint has %s. A resumed run keeps %s. Use the "
                      "checkpoint's value, or add --finetune to begin a new run from its weights.",
                      flag, shown(args()), shown(facts_.checkpoint().args()), why));
  MarkUnusable(flag);
}

void Job::WarnIfIdle(const FlagNames& flags, bool has_effect, const std::string& needed,
                     std::string_view needed_value) {
  const std::string need = absl::StrCat(needed, needed_value.empty() ? "" : " ", needed_value);
  for (const std::string& flag : flags) {
    if (has_effect || !Given(flag)) continue;
    Warning({flag, needed},
            absl::StrFormat("--%s does nothing without --%s. Add that, or remove --%s.", flag, need,
                            flag));
  }
}

bool Job::valid() const {
  return std::ranges::none_of(diagnostics_, [](const v1::Diagnostic& diagnostic) {
    return diagnostic.severity() == v1::Diagnostic::ERROR;
  });
}

void Job::Report(v1::Diagnostic::Severity severity, const FlagNames& flags,
                 std::string_view message) {
  if (Usable(flags)) diagnostics_.push_back(MakeDiagnostic(severity, flags, message));
}

}  // namespace ballast::features
