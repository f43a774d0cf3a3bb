#include "features/loaded_model.h"

#include <algorithm>
#include <set>
#include <string>

#include "common/flags.h"
#include "plan/model_flags.h"

namespace ballast::features {
namespace {

// Whether `is_given` holds for the name of any flag that chooses a tokenizer.
bool ChoosesTokenizer(const auto& is_given) {
  return std::ranges::any_of(plan::FlagsWithRole({v1::FlagOptions::ROLE_TOKENIZER}), is_given,
                             &Flag::name);
}

// The flags that a job gives, whether in its typed fields or as text in `extra_args`.
std::set<std::string> NamedFlags(const v1::JobSpec& spec) {
  std::set<std::string> named;
  for (const auto& [name, value] : spec.extra_args()) named.insert(NormalizeFlagName(name));
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.IsPresent(spec.args())) named.insert(flag.name());
  }
  return named;
}

// Suspends the rules about the model's flags that the job does not give.
void AwaitModel(const std::set<std::string>& named, Job& job) {
  for (const Flag& flag :
       plan::FlagsWithRole({v1::FlagOptions::ROLE_SHAPE, v1::FlagOptions::ROLE_FUNCTION,
                            v1::FlagOptions::ROLE_MODEL_RECIPE})) {
    // The padded vocabulary has no default to hold against the job: it follows the tokenizer.
    if (flag.name() == "padded-vocab-size" || named.contains(flag.name())) continue;
    job.MarkUnusable(flag.name());
  }
  job.Note({"load"},
           "The model's flags come from --load, which has not been read, so the plan has "
           "no figures yet. A worker checks it before the job starts.");
}

}  // namespace

v1::JobSpec WithLoadedModel(const v1::JobSpec& spec, Job& job) {
  const std::set<std::string> named = NamedFlags(spec);
  job.set_named(named);
  v1::JobSpec merged = spec;
  v1::Args& args = *merged.mutable_args();
  const auto is_named = [&named](const std::string& flag) { return named.contains(flag); };
  args = plan::SuppliedFlags(job.facts().model(), ChoosesTokenizer(is_named));
  // The model's recipe is inherited later, by the jobs that inherit at all.
  for (const Flag& flag : plan::FlagsWithRole({v1::FlagOptions::ROLE_MODEL_RECIPE}))
    flag.Clear(args);
  if (spec.args().skip_train()) {
    args.set_lr(0);
    args.set_train_iters(1);
  }
  args.MergeFrom(spec.args());
  const bool is_described = named.contains("num-layers") && named.contains("hidden-size") &&
                            named.contains("num-attention-heads");
  const bool loads = named.contains("load") || named.contains("pretrained-checkpoint");
  if (loads && !job.facts().load_is_known() && !is_described) AwaitModel(named, job);
  return merged;
}

void LeaveTokenizerOpen(const Job& job, v1::Args& args) {
  if (args.load().empty() || job.facts().load_is_known() || job.facts().has_checkpoint()) return;
  const auto is_given = [&job](const std::string& flag) { return job.Given(flag); };
  if (!ChoosesTokenizer(is_given)) args.clear_tokenizer_type();
}

}  // namespace ballast::features
