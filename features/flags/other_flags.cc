#include "features/flags/other_flags.h"

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace ballast::features {
namespace {

constexpr auto kFlagGroups = std::to_array<FlagGroup>({
#include "features/flags/other_flags.inc"
});

void AddEntries(const FlagGroup& group, bool are_settings,
                std::map<std::string, OtherFlag>& table) {
  for (const std::string_view entry : absl::StrSplit(are_settings ? group.settings : group.flags,
                                                     absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(entry, '>');
    const std::pair<std::string, std::string> flag = absl::StrSplit(sides.first, '=');
    table.emplace(flag.first, OtherFlag{&group, are_settings, flag.second, sides.second});
  }
}

}  // namespace

std::span<const FlagGroup> FlagGroups() { return kFlagGroups; }

const std::map<std::string, OtherFlag>& OtherFlags() {
  static const auto* const table = [] {
    auto* flags = new std::map<std::string, OtherFlag>;
    for (const FlagGroup& group : kFlagGroups) {
      for (const bool are_settings : {false, true}) AddEntries(group, are_settings, *flags);
    }
    return flags;
  }();
  return *table;
}

const OtherFlag* FindOtherFlag(const std::string& name, const std::string& value) {
  if (absl::StrContains(name, ':')) return nullptr;
  auto found = OtherFlags().find(absl::StrCat(name, ":", value));
  if (found == OtherFlags().end()) found = OtherFlags().find(name);
  return found == OtherFlags().end() ? nullptr : &found->second;
}

}  // namespace ballast::features
