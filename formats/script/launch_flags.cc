#include "formats/script/launch_flags.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ballast/v1/job.pb.h"
#include "common/text.h"

namespace ballast::formats::script {
namespace {

LaunchFlag WorldSize(const Launch& launch, const Unknowns& unknowns) {
  LaunchFlag flag{.setting = {.name = "world-size", .origin = launch.origin}};
  int64_t ranks = 1;
  for (const std::string& word : launch.counts) {
    int count = 0;
    if (absl::SimpleAtoi(Bare(word), &count)) {
      ranks *= count;
    } else if (!unknowns.In(word).empty()) {
      flag.unknown = unknowns.Cause(word);
    } else {
      flag.unknown = {
          .origin = launch.origin,
          .what = absl::StrCat("the launcher's count ", Quoted(word), ", which is not a number")};
    }
  }
  flag.setting.words = {absl::StrCat(ranks)};
  return flag;
}

bool IsPlaceholder(const std::string& value) {
  const std::string lower = absl::AsciiStrToLower(value);
  return lower.starts_with("your ") || lower.starts_with("path to ") ||
         std::ranges::any_of(std::array{"/your ", "<specify", "<path", "path>", "directory>"},
                             [&lower](const char* sign) { return absl::StrContains(lower, sign); });
}

bool HasHole(const std::string& word) {
  return HasMark(word, Unknown::kUnset) && !Bare(word).empty();
}

class FlagReader {
 public:
  FlagReader(const Launch& launch, const Unknowns& unknowns)
      : launch_(launch), unknowns_(unknowns), flags_({WorldSize(launch, unknowns)}) {}

  std::vector<LaunchFlag> Read() && {
    for (const std::string& word : launch_.words) {
      const std::string bare = Bare(word);
      const size_t equals = bare.find('=');
      if (bare.starts_with("--") && bare.size() > 2 && !IsOpaque(bare.substr(0, equals))) {
        End();
        open_ = Setting{NormalizeFlagName(bare.substr(0, equals)), {}, launch_.origin};
        name_word_ = word;
        if (equals != std::string::npos) open_->words.push_back(word.substr(word.find('=') + 1));
      } else if (IsOpaque(bare)) {
        ReadOpaque(word);
      } else if (open_ && bare != "\\" && bare != " ") {
        // A lone backslash or space comes from a line continuation with a space after it.
        open_->words.push_back(word);
      }
    }
    End();
    return std::move(flags_);
  }

 private:
  std::optional<Flag> Declared() const { return FindFlag(v1::Args::descriptor(), open_->name); }

  void ReadOpaque(const std::string& word) {
    const Unknown cause = unknowns_.Cause(word);
    const std::optional<Flag> declared = open_ ? Declared() : std::nullopt;
    const bool takes_value = open_ && (open_->words.empty() ? !declared || !declared->is_switch()
                                                            : declared && declared->is_list());
    const bool is_whole = KnownPart(word).empty() || word.starts_with("--");
    bool has_flags = false;
    for (const Unknown& unknown : unknowns_.In(word)) has_flags |= !unknown.flags.empty();
    if (open_ && (!is_whole || (takes_value && cause.may_be_value))) {
      open_->words.push_back(word);
    } else if (!has_flags && cause.may_be_value && !after_branch_) {
      Add({.unknown = cause});
    }
    if (!has_flags) return;
    End();
    after_branch_ = true;
    for (const Unknown& unknown : unknowns_.In(word)) {
      for (const std::string& name : unknown.flags) Add({{.name = name}, unknown});
    }
  }

  void End() {
    after_branch_ = false;
    if (!open_) return;
    const std::optional<Flag> declared = Declared();
    LaunchFlag flag{.setting = *std::exchange(open_, std::nullopt)};
    Words& words = flag.setting.words;
    const std::string value = absl::StrJoin(words, " ");
    const bool takes_value = declared && !declared->is_switch();
    const bool needs_value = takes_value && !declared->options().lenient();
    const std::vector<Unknown> marks = unknowns_.In(words.empty() ? name_word_ : value);
    if (IsOpaque(value)) flag.unknown = unknowns_.Cause(value);
    for (const Unknown& mark : marks) {
      if (flag.unknown || flag.hole) break;
      const bool is_inside = mark.kind == Unknown::kUnset && !words.empty();
      if ((needs_value && Bare(value).empty()) || (is_inside && mark.is_argument)) {
        flag.unknown = mark;
      } else if (is_inside && std::ranges::any_of(words, HasHole)) {
        flag.hole = mark;
      }
    }
    // "$UNSET_ARGS" is an empty word, which no flag is meant to get.
    std::erase_if(words, [](const std::string& word) {
      return HasMark(word, Unknown::kUnset) && Bare(word).empty();
    });
    for (std::string& word : words) word = KnownPart(word);
    if (takes_value && !needs_value && words.empty()) words = {""};
    flag.is_placeholder = !flag.unknown && IsPlaceholder(absl::StrJoin(words, " "));
    // The words of a placeholder must not be taken for a list of paths.
    if (flag.is_placeholder) words = {absl::StrJoin(words, " ")};
    Add(std::move(flag));
  }

  void Add(LaunchFlag flag) {
    const auto [place, added] = places_.emplace(flag.setting.name, flags_.size());
    if (added) flags_.emplace_back();
    flags_[place->second] = std::move(flag);
  }

  const Launch& launch_;
  const Unknowns& unknowns_;
  std::vector<LaunchFlag> flags_;
  std::map<std::string, size_t> places_;
  std::optional<Setting> open_;  // The flag whose values come next.
  std::string name_word_;
  bool after_branch_ = false;  // The next values belong to a flag that is already unknown.
};

}  // namespace

std::vector<LaunchFlag> FlagsOfLaunch(const Launch& launch, const Unknowns& unknowns) {
  std::vector<LaunchFlag> flags = FlagReader(launch, unknowns).Read();
  // The launcher decides how many ranks there are, whatever the program is told.
  const auto is_world_size = [](const LaunchFlag& flag) {
    return flag.setting.name == "world-size";
  };
  const auto others = std::ranges::remove_if(flags.begin() + 1, flags.end(), is_world_size);
  flags.erase(others.begin(), others.end());
  return flags;
}

}  // namespace ballast::formats::script
