#include "features/flags/other_flags.h"

#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"

namespace ballast::features {
namespace {

struct Group {
  bool refused;
  std::string_view reason;
  std::string_view flags;  // Separated by white space; `name=value` gives an inert value.
};

constexpr std::array kGroups = {
#include "features/flags/other_flags.inc"
};

bool SameValue(const std::string& left, const std::string& right) {
  double a = 0;
  double b = 0;
  return left == right || (absl::SimpleAtod(left, &a) && absl::SimpleAtod(right, &b) && a == b);
}

// "0" may be a number rather than a switch that is off.
bool IsSwitchedOff(const std::string& value) {
  return value != "0" && ParseSwitch(value) == std::optional(false);
}

}  // namespace

const std::map<std::string, OtherFlag>& OtherFlags() {
  static const auto* const table = [] {
    auto* flags = new std::map<std::string, OtherFlag>;
    for (const Group& group : kGroups) {
      for (const std::string_view entry :
           absl::StrSplit(group.flags, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
        const std::pair<std::string, std::string> parts = absl::StrSplit(entry, '=');
        flags->emplace(parts.first, OtherFlag{group.refused, group.reason, parts.second});
      }
    }
    return flags;
  }();
  return *table;
}

bool AnswerOtherFlag(const std::string& name, const std::string& value, Job& job) {
  const auto found = OtherFlags().find(name);
  if (found == OtherFlags().end()) return false;
  const OtherFlag& flag = found->second;
  const bool has_inert = !flag.inert_value.empty();
  if (IsSwitchedOff(value) || (has_inert && SameValue(value, flag.inert_value))) {
    job.Note({name}, absl::StrFormat("--%s %s changes nothing here.", name, value));
    return true;
  }
  job.MarkGiven(name);
  if (flag.refused) {
    job.Error({name}, absl::StrFormat("--%s %s. Remove it%s.", name, flag.reason,
                                      has_inert ? ", or make it " + flag.inert_value : ""));
  } else {
    job.Note({name}, absl::StrFormat("--%s %s.", name, flag.reason));
  }
  return true;
}

void CheckRefusedFields(Job& job) {
  const auto refuse = [&job](bool wanted, const std::string& flag, std::string_view rest) {
    if (wanted) job.Error({flag}, absl::StrCat("--", flag, " ", rest));
  };
  const v1::Args& args = job.args();
  refuse(args.enable_zero3(), "enable-zero3",
         "is not supported. Remove it; --use-distributed-optimizer shards the optimizer's state.");
  refuse(args.moe_extended_tp(), "moe-extended-tp",
         "is not supported: experts are never split. Remove it, and spread them with "
         "--expert-model-parallel-size.");
  refuse(args.swap_optimizer(), "swap-optimizer",
         "is not supported. Remove it; --use-distributed-optimizer shards the optimizer's state.");
  refuse(job.spec().device() == "cuda", "device", "cuda is not supported. Choose cpu.");
  if (args.use_legacy_models()) {
    job.Note({"use-legacy-models"},
             "--use-legacy-models has no effect: Ballast has one model implementation.");
  }
}

}  // namespace ballast::features
