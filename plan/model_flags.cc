#include "plan/model_flags.h"

#include <algorithm>

namespace ballast::plan {
namespace {

bool DescribesTokenizer(const Flag& flag) {
  const v1::FlagOptions::Role role = flag.options().role();
  return role == v1::FlagOptions::ROLE_TOKENIZER || role == v1::FlagOptions::ROLE_TOKENIZER_SETTING;
}

}  // namespace

std::vector<Flag> FlagsWithRole(std::initializer_list<v1::FlagOptions::Role> roles) {
  std::vector<Flag> flags = FlagsOf(v1::Args::descriptor());
  std::erase_if(flags, [roles](const Flag& flag) {
    return std::ranges::count(roles, flag.options().role()) == 0;
  });
  return flags;
}

v1::Args ModelFlagsOf(const v1::Args& args) {
  v1::Args defaults;
  v1::Args kept = args;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (DescribesTokenizer(flag)) continue;
    const v1::FlagOptions::Role role = flag.options().role();
    const bool of_model =
        role == v1::FlagOptions::ROLE_SHAPE || role == v1::FlagOptions::ROLE_FUNCTION;
    flag.FillDefault(defaults);
    const bool is_default = flag.IsPresent(defaults) && flag.Text(defaults) == flag.Text(args);
    if (!of_model || is_default) flag.Clear(kept);
  }
  return kept;
}

v1::Args SuppliedFlags(v1::Args model, bool job_names_tokenizer) {
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (job_names_tokenizer && DescribesTokenizer(flag)) flag.Clear(model);
  }
  return model;
}

}  // namespace ballast::plan
