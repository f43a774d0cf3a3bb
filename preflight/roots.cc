#include "preflight/roots.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/flags.h"
#include "common/text.h"
#include "formats/tokenizer/files.h"
#include "plan/data.h"

namespace ballast::preflight {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // As the kernel's.

// Unlike `weakly_canonical`, it follows a link to nothing, which a write would create. It gives up
// at a `..` after a missing folder, since making the path would make that folder too.
std::optional<fs::path> Follow(fs::path reached, const fs::path& rest, int& links) {
  std::error_code ignored;
  for (const fs::path& part : rest) {
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      if (!fs::is_directory(reached, ignored)) return std::nullopt;
      reached = reached.parent_path();
      continue;
    }
    std::error_code error;
    const fs::file_type type = fs::symlink_status(reached / part, error).type();
    // What cannot be looked at, as beyond PATH_MAX, may be a link.
    if (error && type != fs::file_type::not_found) return std::nullopt;
    if (type != fs::file_type::symlink) {
      reached /= part;
      continue;
    }
    const fs::path target = fs::read_symlink(reached / part, error);
    const auto followed =
        error || ++links > kMaxLinks ? std::nullopt : Follow(reached, target, links);
    if (!followed) return std::nullopt;
    reached = *followed;
  }
  return reached;
}

std::vector<std::string> ValuesOf(const Flag& flag, const v1::Args& args) {
  if (!flag.options().path() || !flag.IsPresent(args)) return {};
  if (!flag.is_list()) return {flag.Text(args)};
  const auto words = v1::Args::GetReflection()->GetRepeatedFieldRef<std::string>(
      args,
      v1::Args::descriptor()->FindFieldByName(absl::StrReplaceAll(flag.name(), {{"-", "_"}})));
  const std::vector<std::string> list(words.begin(), words.end());
  std::vector<std::string> paths;
  const size_t stride = flag.name().ends_with("data-path") && HasWeights(list) ? 2 : 1;
  for (size_t i = stride - 1; i < list.size(); i += stride) paths.push_back(list[i]);
  return paths;
}

// A Hugging Face folder under `load` brings its tokenizer.
std::vector<fs::path> TokenizerFilesAt(const std::string& flag, const std::string& path) {
  std::error_code ignored;
  const bool may_hold_one = flag.starts_with("tokenizer-") || flag == "vocab-file" ||
                            (flag == "load" && fs::is_directory(path, ignored));
  return may_hold_one ? PossibleTokenizerFiles(path) : std::vector<fs::path>();
}

}  // namespace

absl::StatusOr<Roots> Roots::Open(const std::vector<std::string>& folders) {
  Roots roots;
  for (const std::string& folder : folders) {
    std::error_code error;
    roots.folders_.push_back(fs::canonical(folder, error));
    if (!fs::is_directory(roots.folders_.back(), error)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--root %s is not a folder. Make it, or name another.", Quoted(folder)));
    }
  }
  return roots;
}

bool Roots::Allow(const fs::path& path) const {
  if (folders_.empty()) return true;
  // The system would stop reading the path there, and this check would not.
  if (path.native().find('\0') != std::string::npos) return false;
  std::error_code ignored;
  int links = 0;
  const std::optional<fs::path> real = Follow("/", fs::absolute(path, ignored), links);
  return real && std::ranges::any_of(folders_, [&real](const fs::path& root) {
           return std::ranges::mismatch(root, *real).in1 == root.end();
         });
}

bool Roots::AllowCheckpoints(const fs::path& folder) const {
  constexpr int kDeepest = 2;  // An attempt's folder, a checkpoint in it, and that one's files.
  std::error_code error;
  const auto options = fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator entry(folder, options, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const bool is_ours = name.starts_with("iter_") || name.starts_with(".attempt-");
    const bool is_read = entry.depth() > 0 || is_ours || name.ends_with(".safetensors") ||
                         name.ends_with(".json") || name.starts_with("latest_");
    std::error_code ignored;
    if (is_read && entry->is_symlink(ignored) && !Allow(entry->path())) return false;
    if (!is_ours || entry.depth() >= kDeepest) entry.disable_recursion_pending();
  }
  // Files open by name even in a folder that cannot be listed.
  return !error || error == std::errc::no_such_file_or_directory ||
         error == std::errc::not_a_directory;
}

bool Roots::AllowFor(const std::string& flag, const std::string& path) const {
  const auto allow = [this](const fs::path& file) { return Allow(file); };
  if (!Allow(path) || !std::ranges::all_of(TokenizerFilesAt(flag, path), allow)) return false;
  if (flag == "save" || flag == "load") return AllowCheckpoints(path);
  if (!flag.ends_with("data-path")) return true;
  const bool names_one = path.ends_with(".bin") || path.ends_with(".idx");
  return std::ranges::all_of(std::array{path, names_one ? path.substr(0, path.size() - 4) : path},
                             [this](const std::string& prefix) {
                               return Allow(prefix + ".bin") && Allow(prefix + ".idx");
                             });
}

std::vector<v1::Diagnostic> Roots::Check(const v1::Args& args) const {
  std::vector<v1::Diagnostic> errors;
  const auto refuse = [&errors](const Flag& flag, const std::string& path, const std::string& why) {
    v1::Diagnostic& error = errors.emplace_back();
    error.set_severity(v1::Diagnostic::ERROR);
    error.add_flags(flag.name());
    error.set_message(absl::StrFormat("--%s %s %s.", flag.name(), Quoted(path), why));
  };
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (IsTimelineFlag(flag.name())) continue;
    for (const std::string& path : ValuesOf(flag, args)) {
      std::vector<fs::path> files = TokenizerFilesAt(flag.name(), path);
      files.emplace_back(path);
      const auto same = [](const fs::path& file, const fs::path& secret) {
        std::error_code ignored;
        return fs::equivalent(file, secret, ignored);
      };
      if (std::ranges::find_first_of(files, secrets_, same) != files.end()) {
        refuse(flag, path, "is one of the worker's own files. Name another");
      } else if (!folders_.empty() && !path.empty() && !AllowFor(flag.name(), path)) {
        refuse(flag, path,
               "leads outside the worker's --root. Give a path that stays within " + Listed());
      }
    }
  }
  return errors;
}

std::optional<v1::Diagnostic> Roots::WarnOfTimelines(const v1::Args& args) const {
  if (!args.profile() || Allow(args.profile_save_path())) return std::nullopt;
  v1::Diagnostic warning;
  warning.set_severity(v1::Diagnostic::WARNING);
  warning.add_flags("profile-save-path");
  warning.set_message(absl::StrFormat(
      "--profile writes nothing, since its folder %s leads outside the worker's --root. Give "
      "--profile-save-path a folder within %s.",
      Quoted(args.profile_save_path()), Listed()));
  return warning;
}

std::string Roots::Listed() const {
  return absl::StrJoin(folders_, " or ", [](std::string* out, const fs::path& root) {
    *out += Quoted(root.string());
  });
}

}  // namespace ballast::preflight
