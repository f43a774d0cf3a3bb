#include "formats/roots.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/flags.h"
#include "common/text.h"

namespace ballast::formats {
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
    } else if (!fs::is_symlink(reached / part, ignored)) {
      reached /= part;
    } else if (++links > kMaxLinks) {
      return std::nullopt;
    } else if (const auto target =
                   Follow(reached, fs::read_symlink(reached / part, ignored), links)) {
      reached = *target;
    } else {
      return std::nullopt;
    }
  }
  return reached;
}

std::vector<std::string> ValuesOf(const Flag& flag, const v1::Args& args) {
  if (!flag.options().path() || !flag.IsPresent(args)) return {};
  if (!flag.is_list()) return {flag.Text(args)};
  const auto words = v1::Args::GetReflection()->GetRepeatedFieldRef<std::string>(
      args,
      v1::Args::descriptor()->FindFieldByName(absl::StrReplaceAll(flag.name(), {{"-", "_"}})));
  return {words.begin(), words.end()};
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
  const auto options = fs::directory_options::follow_directory_symlink |
                       fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, options, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const bool is_ours = name.starts_with("iter_") || name.starts_with(".attempt-");
    const bool is_read = entry.depth() > 0 || is_ours || name.ends_with(".safetensors") ||
                         name == "manifest.json" || name.starts_with("latest_");
    std::error_code ignored;
    if (is_read && entry->is_symlink(ignored) && !Allow(entry->path())) return false;
    if (!is_ours || entry.depth() >= kDeepest) entry.disable_recursion_pending();
  }
  return true;
}

std::vector<v1::Diagnostic> Roots::Check(const v1::Args& args) const {
  std::vector<v1::Diagnostic> errors;
  if (folders_.empty()) return errors;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    for (const std::string& path : ValuesOf(flag, args)) {
      bool allowed = path.empty() || Allow(path);
      if (flag.name() == "data-path") {
        const fs::path extension = fs::path(path).extension();
        const bool names_one = extension == ".bin" || extension == ".idx";
        for (const std::string& prefix :
             {path, names_one ? path.substr(0, path.size() - 4) : path}) {
          allowed = allowed && Allow(prefix + ".bin") && Allow(prefix + ".idx");
        }
      }
      if (flag.name() == "save" || flag.name() == "load")
        allowed = allowed && AllowCheckpoints(path);
      if (allowed) continue;
      v1::Diagnostic& error = errors.emplace_back();
      error.set_severity(v1::Diagnostic::ERROR);
      error.add_flags(flag.name());
      error.set_message(absl::StrFormat(
          "--%s %s leads outside the worker's --root. Give a path that stays within %s.",
          flag.name(), Quoted(path),
          absl::StrJoin(folders_, " or ", [](std::string* out, const fs::path& root) {
            *out += Quoted(root.string());
          })));
    }
  }
  return errors;
}

}  // namespace ballast::formats
