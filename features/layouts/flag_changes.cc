#include "features/layouts/flag_changes.h"

#include <algorithm>
#include <optional>

#include <iterator>
#include "common/flags.h"

namespace ballast::features::layouts {

namespace {

void Erase(const std::string& name, v1::JobSpec& spec) {
  auto& extra = *spec.mutable_extra_args();
  for (auto entry = extra.begin(); entry != extra.end();)
    entry = NormalizeFlagName(entry->first) == name ? extra.erase(entry) : std::next(entry);
  if (const std::optional<Flag> flag = FindFlag(v1::Args::descriptor(), name))
    flag->Clear(*spec.mutable_args());
}

}  // namespace

void FlagChanges::Set(std::string_view flag, const absl::AlphaNum& value) {
  std::erase(unset, flag);
  set.emplace_back(flag, value.Piece());
}

void FlagChanges::Add(const FlagChanges& more) {
  unset.insert(unset.end(), more.unset.begin(), more.unset.end());
  for (const auto& [flag, value] : more.set) Set(flag, value);
}

v1::JobSpec FlagChanges::AppliedTo(v1::JobSpec spec) const {
  for (const std::string& name : unset) Erase(name, spec);
  for (const auto& [name, value] : set) {
    Erase(name, spec);
    const std::optional<Flag> flag = FindFlag(v1::Args::descriptor(), name);
    const std::vector<std::string> words(value.empty() ? 0 : 1, value);
    if (!flag || !flag->Set(words, *spec.mutable_args()).ok())
      (*spec.mutable_extra_args())[name] = value;
  }
  return spec;
}

std::vector<std::string> FlagChanges::Words() const {
  std::vector<std::string> words = unset;
  // It takes all words up to the next flag, so it comes first.
  if (!unset.empty()) words.insert(words.begin(), "--unset");
  for (const auto& [name, value] : set) {
    words.push_back("--" + name);
    if (!value.empty()) words.push_back(value);
  }
  return words;
}

bool Names(const v1::JobSpec& spec, std::string_view flag) {
  const std::optional<Flag> declared = FindFlag(v1::Args::descriptor(), flag);
  return (declared && declared->IsPresent(spec.args())) ||
         std::ranges::any_of(spec.extra_args(), [flag](const auto& entry) {
           return NormalizeFlagName(entry.first) == flag;
         });
}

}  // namespace ballast::features::layouts
