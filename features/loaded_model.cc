#include "features/loaded_model.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "common/flags.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

// Any of these chooses the tokenizer.
constexpr std::array kTokenizerFlags = {"tokenizer-type", "tokenizer-model",
                                        "tokenizer-name-or-path", "vocab-file"};

// Whether typed or as text.
std::set<std::string> NamedFlags(const v1::JobSpec& spec) {
  std::set<std::string> named;
  for (const auto& [name, value] : spec.extra_args()) named.insert(NormalizeFlagName(name));
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.IsPresent(spec.args())) named.insert(flag.name());
  }
  return named;
}

void AwaitModel(const std::set<std::string>& named, Job& job) {
  std::string section;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.options().has_section()) section = flag.options().section();
    const bool of_model =
        (section == "Model" || section == "Experts") && flag.name() != "seq-length";
    if (of_model && !named.contains(flag.name())) job.MarkUnusable(flag.name());
  }
  job.Note({"load"},
           "The model's flags come from --load, which has not been read, so the plan has "
           "no figures yet. A worker checks it before the job starts.");
}

}  // namespace

v1::JobSpec WithLoadedModel(const v1::JobSpec& spec, Job& job) {
  const std::set<std::string> named = NamedFlags(spec);
  v1::JobSpec merged = spec;
  v1::Args& args = *merged.mutable_args();
  args = plan::SuppliedFlags(job.facts().model(),
                             std::ranges::any_of(kTokenizerFlags, [&named](const char* flag) {
                               return named.contains(flag);
                             }));
  if (spec.args().skip_train()) {
    args.set_lr(0);
    args.set_train_iters(1);
  }
  args.MergeFrom(spec.args());
  const bool is_described = named.contains("num-layers") && named.contains("hidden-size") &&
                            named.contains("num-attention-heads");
  if (named.contains("load") && !job.facts().load_is_known() && !is_described)
    AwaitModel(named, job);
  return merged;
}

void LeaveTokenizerOpen(const Job& job, v1::Args& args) {
  if (args.load().empty() || job.facts().load_is_known() || job.facts().has_checkpoint()) return;
  const auto given = [&job](const char* flag) { return job.Given(flag); };
  if (std::ranges::none_of(kTokenizerFlags, given)) args.clear_tokenizer_type();
}

}  // namespace ballast::features
