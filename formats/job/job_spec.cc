#include "formats/job/job_spec.h"

#include <array>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "plan/data.h"
#include "yaml-cpp/yaml.h"

namespace ballast::formats {
namespace {

bool ApplyDeclared(const Setting& setting, const std::filesystem::path& base,
                   google::protobuf::Message& holder) {
  const std::optional<Flag> flag = FindFlag(holder.GetDescriptor(), setting.name);
  if (!flag) return false;
  flag->Clear(holder);
  return flag->Set(ResolvePaths(*flag, setting, base), holder).ok();
}

// A client may have put a flag into `extra_args` under another spelling.
void NormalizeExtraArgs(v1::JobSpec& spec) {
  for (const auto& [key, value] : std::exchange(*spec.mutable_extra_args(), {})) {
    (*spec.mutable_extra_args())[NormalizeFlagName(key)] = value;
  }
}

// Unlike `Flag::Text`, this does not round. It writes 1.0e-05, since PyYAML reads 1e-05 as a
// string.
std::string ExactText(double value) {
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), &digits.back(), value);
  const std::string_view text = digits.data();
  return absl::StrReplaceAll(text, {{"e", absl::StrContains(text, '.') ? "e" : ".0e"}});
}

void WriteFlags(const google::protobuf::Message& holder, YAML::Emitter& out) {
  const auto* reflection = holder.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection->ListFields(holder, &fields);
  for (const auto* field : fields) {
    if (!field->options().HasExtension(v1::flag)) continue;
    const Flag flag(field);
    out << YAML::Key << flag.name() << YAML::Value;
    if (flag.is_list()) {
      const auto words = reflection->GetRepeatedFieldRef<std::string>(holder, field);
      out << YAML::Flow << std::vector<std::string>(words.begin(), words.end());
    } else if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_DOUBLE) {
      out << ExactText(reflection->GetDouble(holder, field));
    } else {
      out << flag.Text(holder);
    }
  }
}

}  // namespace

std::string JobFileText(const v1::JobSpec& spec) {
  YAML::Emitter out;
  out << YAML::BeginMap;
  WriteFlags(spec, out);
  out << YAML::Key << "args" << YAML::Value << YAML::BeginMap;
  WriteFlags(spec.args(), out);
  // A proto map has no order of its own.
  const std::map<std::string, std::string> extra(spec.extra_args().begin(),
                                                 spec.extra_args().end());
  for (const auto& [name, value] : extra) {
    out << YAML::Key << name << YAML::Value;
    if (!value.empty()) {
      out << value;
    } else if (FindFlag(spec.GetDescriptor(), name) || FindFlag(v1::Args::descriptor(), name)) {
      out << YAML::Flow << std::vector<std::string>();  // A known flag keeps its missing value.
    } else {
      out << true;
    }
  }
  out << YAML::EndMap << YAML::EndMap;
  return out.c_str();
}

std::vector<std::string> ResolvePaths(const Flag& flag, const Setting& setting,
                                      const std::filesystem::path& base) {
  std::vector<std::string> words = setting.words;
  if (!flag.options().path()) return words;
  const size_t step = flag.name().ends_with("data-path") && HasWeights(words) ? 2 : 1;
  for (size_t i = step - 1; i < words.size(); i += step) {
    if (!words[i].empty()) words[i] = (base / words[i]).string();
  }
  return words;
}

bool UnsetFlag(const std::string& name, v1::JobSpec& spec) {
  NormalizeExtraArgs(spec);
  bool is_known = spec.mutable_extra_args()->erase(name) > 0;
  for (google::protobuf::Message* holder :
       std::array<google::protobuf::Message*, 2>{&spec, spec.mutable_args()}) {
    if (const std::optional<Flag> flag = FindFlag(holder->GetDescriptor(), name)) {
      flag->Clear(*holder);
      is_known = true;
    }
  }
  return is_known;
}

void ApplySettings(std::span<const Setting> settings, const std::filesystem::path& base,
                   v1::JobSpec& spec) {
  NormalizeExtraArgs(spec);
  for (const Setting& setting : settings) {
    const std::string name = Printable(setting.name);
    spec.mutable_extra_args()->erase(name);
    if (ApplyDeclared(setting, base, spec) || ApplyDeclared(setting, base, *spec.mutable_args())) {
      continue;
    }
    (*spec.mutable_extra_args())[name] = Printable(absl::StrJoin(setting.words, " "));
  }
}

}  // namespace ballast::formats
