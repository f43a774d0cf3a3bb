#include "features/flags/inherited.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/flags.h"
#include "features/model/saved_flags.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

bool LoadsItsSaveFolder(const v1::Args& args) {
  const auto folder = [](const std::string& path) {
    return (std::filesystem::path(path) / "").lexically_normal();
  };
  return folder(args.load()) == folder(args.save());
}

// As in Megatron, it stands in for a `load` that is empty. If `load` is the `save` folder and is
// not empty, the job is a rerun or is refused, like any other that names a model there.
void UsePretrainedCheckpoint(Job& job) {
  v1::Args& args = job.mutable_args();
  if (args.pretrained_checkpoint().empty()) return;
  const bool loads_own = LoadsItsSaveFolder(args) && !args.exit_on_missing_checkpoint();
  if (!args.load().empty() && !loads_own && !job.facts().load_is_empty()) return;
  args.set_load(args.pretrained_checkpoint());
  args.set_finetune(true);
}

}  // namespace

void ChooseLoad(Job& job) {
  UsePretrainedCheckpoint(job);
  v1::Args& args = job.mutable_args();
  if (!job.facts().adapter_base().empty()) {
    args.set_lora_load(args.load());
    args.set_load(job.facts().adapter_base());
    args.set_finetune(true);
  }
  // A model that has experts already is that of a run that goes on.
  if (args.moe_use_upcycling() && !LoadsItsSaveFolder(args) &&
      !SavedFlags(job.facts()).has_num_experts())
    args.set_finetune(true);
  if (!job.facts().is_rerun()) return;
  args.set_load(args.save());
  // These governed the first run's load.
  args.clear_finetune();
  args.clear_ckpt_step();
  args.clear_no_load_optim();
  args.clear_override_opt_param_scheduler();
}

void InheritFlags(Job& job) {
  v1::Args& args = job.mutable_args();
  const bool loads = job.facts().has_checkpoint() || job.facts().imports();
  if (!loads || !plan::FollowsMegatron(args)) return;
  const v1::Args saved = SavedFlags(job.facts());
  FlagNames names;
  std::vector<std::string> settings;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    const v1::FlagOptions::Inheritance when = flag.options().inheritance();
    const bool inherits = when == v1::FlagOptions::INHERITANCE_ON_LOAD ||
                          (when == v1::FlagOptions::INHERITANCE_ON_RESUME && job.resumes());
    if (!inherits || flag.IsPresent(args) || !job.Usable({flag.name()})) continue;
    flag.Copy(saved, args);
    if (!flag.IsPresent(args) || flag.is_switch() || flag.name() == "semantics-version" ||
        flag.Text(args) == flag.DefaultText())
      continue;
    names.push_back(flag.name());
    settings.push_back(absl::StrCat("--", flag.name(), " ", flag.Text(args)));
  }
  if (names.empty()) return;
  names.emplace_back("load");
  job.Note(names,
           absl::StrCat("From what it loads, the job takes ", absl::StrJoin(settings, ", "), "."));
}

}  // namespace ballast::features
