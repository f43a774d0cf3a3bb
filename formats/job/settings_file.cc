#include "formats/job/settings_file.h"

#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/yaml.h"

namespace ballast::formats {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 20;

// At a token that can start no document, such as a stray comma, yaml-cpp reads empty documents
// for ever. This throws there instead.
class ParserProgressCheck final : public YAML::EventHandler {
 public:
  void Run(const std::string& text) {
    std::istringstream input(text);
    YAML::Parser parser(input);
    while (parser.HandleNextDocument(*this)) {
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(position_, mark.pos) != mark.pos) return;
    throw YAML::ParserException(mark, "a character is out of place");
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}

  int position_ = -1;
};

// yaml-cpp reports a tab as whatever it then fails on, which may be on the next line.
std::optional<int> TabIndentedLineNear(std::string_view text, int failed_line) {
  for (int number = 0; const std::string_view line : absl::StrSplit(text, '\n')) {
    const size_t content = line.find_first_not_of(" \t");
    if (std::abs(number - failed_line) <= 1 && content != std::string_view::npos &&
        line.find('\t') < content)
      return number;
    ++number;
  }
  return std::nullopt;
}

class SettingsReader {
 public:
  explicit SettingsReader(std::string file) : file_(std::move(file)) {}

  absl::StatusOr<std::vector<Setting>> Read(const std::string& text) && {
    try {
      ParserProgressCheck().Run(text);
      bool seen = false;
      for (const YAML::Node& document : YAML::LoadAll(text)) {
        if (document.IsNull()) continue;
        if (std::exchange(seen, true)) {
          return Fault(document.Mark(), "A second document starts here. Keep one in each file.");
        }
        ABSL_RETURN_IF_ERROR(ReadMap(document, /*top=*/true));
      }
    } catch (const YAML::Exception& error) {
      if (const std::optional<int> line = TabIndentedLineNear(text, error.mark.line)) {
        return absl::InvalidArgumentError(
            absl::StrCat(file_, ":", *line + 1,
                         ": This line is indented with a tab, which YAML forbids. Use spaces."));
      }
      return Fault(error.mark,
                   absl::StrCat("This is not valid YAML or JSON: ", Printable(error.msg),
                                ". Check the indentation and quotes here."));
    }
    return std::move(settings_);
  }

 private:
  std::string Origin(const YAML::Mark& mark) const {
    return absl::StrCat(file_, ":", mark.line + 1);
  }

  absl::Status Fault(const YAML::Mark& mark, std::string_view message) const {
    return absl::InvalidArgumentError(absl::StrCat(Origin(mark), ": ", message));
  }

  absl::Status ReadMap(const YAML::Node& map, bool top) {
    if (map.IsNull()) return absl::OkStatus();
    if (!map.IsMap()) return Fault(map.Mark(), "Expected lines of the form `flag: value`.");
    for (const auto& entry : map) {
      const YAML::Mark mark = entry.first.Mark();
      if (!entry.first.IsScalar()) return Fault(mark, "A key must be a flag's name.");
      const std::string name = NormalizeFlagName(entry.first.Scalar());
      if (const auto [first, added] = lines_.emplace(name, mark.line + 1); !added) {
        return Fault(mark, absl::StrFormat("%s is already set on line %d. Keep one of the two.",
                                           Quoted(name), first->second));
      }
      const bool section = top && (name == "args" || name == "extra-args");
      ABSL_RETURN_IF_ERROR(section ? ReadMap(entry.second, /*top=*/false)
                                   : ReadValue(name, entry.second, mark));
    }
    return absl::OkStatus();
  }

  absl::Status ReadValue(const std::string& name, const YAML::Node& value, const YAML::Mark& mark) {
    Setting& setting = settings_.emplace_back(Setting{.name = name, .origin = Origin(mark)});
    if (value.IsNull()) {
      // A switch without a value could be meant as on or as unset.
      return Fault(mark, absl::StrFormat("%s has no value. Give it one, such as `true` for a "
                                         "switch, or remove the line.",
                                         Quoted(name)));
    }
    const auto add = [&](const YAML::Node& word) {
      if (!word.IsScalar()) {
        return Fault(mark, absl::StrFormat("%s must be a value or a list of values. Flags go at "
                                           "the top level or under `args`.",
                                           Quoted(name)));
      }
      // Aliases can make a small file expand without bound.
      bytes_ += std::ssize(word.Scalar()) + 1;
      if (bytes_ > kMaxFileBytes) return Fault(mark, "The values add up to more than 1 MiB.");
      setting.words.push_back(word.Scalar());
      return absl::OkStatus();
    };
    if (!value.IsSequence()) return add(value);
    for (const YAML::Node& word : value) ABSL_RETURN_IF_ERROR(add(word));
    return absl::OkStatus();
  }

  std::string file_;
  std::vector<Setting> settings_;
  std::map<std::string, int> lines_;
  int64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<Setting>> ReadSettingsFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxFileBytes));
  return SettingsReader(Printable(path.string())).Read(text);
}

}  // namespace ballast::formats
