#include "formats/job_spec.h"

#include <optional>

#include "absl/strings/str_join.h"
#include "common/text.h"

namespace ballast::formats {
namespace {

bool ApplyDeclared(const Setting& setting, const std::filesystem::path& base,
                   google::protobuf::Message& holder) {
  const std::optional<Flag> flag = FindFlag(holder.GetDescriptor(), setting.name);
  if (!flag) return false;
  flag->Clear(holder);
  return flag->Set(ResolvePaths(*flag, setting, base), holder).ok();
}

}  // namespace

std::vector<std::string> ResolvePaths(const Flag& flag, const Setting& setting,
                                      const std::filesystem::path& base) {
  std::vector<std::string> words = setting.words;
  if (!flag.options().path()) return words;
  for (std::string& word : words) {
    if (!word.empty()) word = (base / word).string();
  }
  return words;
}

void ApplySettings(std::span<const Setting> settings, const std::filesystem::path& base,
                   v1::JobSpec& spec) {
  for (const Setting& setting : settings) {
    const std::string name = Printable(setting.name);
    // A client may have spelt it another way.
    auto& extra = *spec.mutable_extra_args();
    for (auto entry = extra.begin(); entry != extra.end();) {
      entry = NormalizeFlagName(entry->first) == name ? extra.erase(entry) : std::next(entry);
    }
    if (ApplyDeclared(setting, base, spec) || ApplyDeclared(setting, base, *spec.mutable_args())) {
      continue;
    }
    (*spec.mutable_extra_args())[name] = Printable(absl::StrJoin(setting.words, " "));
  }
}

}  // namespace ballast::formats
