#include "plan/model_flags.h"

#include <set>
#include <string>

#include "common/flags.h"

namespace ballast::formats {

v1::Args ModelFlagsOf(const v1::Args& args) {
  static const std::set<std::string> of_training = {"seq-length",
                                                    "hidden-dropout",
                                                    "attention-dropout",
                                                    "init-method-std",
                                                    "bf16",
                                                    "moe-router-load-balancing-type",
                                                    "moe-aux-loss-coeff",
                                                    "moe-z-loss-coeff",
                                                    "moe-router-bias-update-rate",
                                                    "moe-expert-capacity-factor",
                                                    "moe-token-drop-policy"};
  static const std::set<std::string> of_tokens = {
      "tokenizer-type", "tokenizer-model", "tokenizer-name-or-path", "vocab-file", "merge-file",
      "eod-id",         "vocab-size",      "padded-vocab-size"};
  v1::Args defaults;
  v1::Args kept = args;
  std::string section;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.options().has_section()) section = flag.options().section();
    const bool of_model =
        (section == "Model" || section == "Experts") && !of_training.contains(flag.name());
    flag.FillDefault(defaults);
    const bool is_default = flag.IsPresent(defaults) && flag.Text(defaults) == flag.Text(args);
    if (!of_tokens.contains(flag.name()) && (!of_model || is_default)) flag.Clear(kept);
  }
  return kept;
}

}  // namespace ballast::formats
