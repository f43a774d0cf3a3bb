#include "formats/hugging_face/new_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/output_file.h"

namespace ballast::hugging_face {
namespace {

namespace fs = std::filesystem;

absl::Status Rename(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return formats::WriteError(to, errno);
  return formats::SyncFolder(to.parent_path());
}

absl::StatusOr<std::vector<fs::path>> SyncedNames(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const FileDescriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid() || fsync(file.get()) != 0) return formats::WriteError(entry.path(), errno);
    names.push_back(entry.path().filename());
  }
  if (error) return formats::WriteError(folder, error.value());
  ABSL_RETURN_IF_ERROR(formats::SyncFolder(folder));
  return names;
}

absl::Status MoveFiles(std::vector<fs::path> names, std::string_view last, const fs::path& from,
                       const fs::path& to) {
  std::ranges::stable_partition(names, [&](const fs::path& name) { return name != last; });
  absl::Status status;
  for (const fs::path& name : names) {
    if (status.ok()) status = Rename(from / name, to / name);
  }
  if (status.ok()) return status;
  std::error_code ignored;
  for (const fs::path& name : names) fs::remove(to / name, ignored);
  return status;
}

}  // namespace

absl::Status WriteNewFolder(const fs::path& folder, std::string_view last,
                            const std::function<absl::Status(const fs::path& hidden)>& fill) {
  std::error_code ignored;
  fs::path target = fs::absolute(folder, ignored);
  if (!target.has_filename()) target = target.parent_path();
  const bool exists = fs::exists(target, ignored);
  if (exists && !(fs::is_directory(target, ignored) && fs::is_empty(target, ignored))) {
    return absl::AlreadyExistsError(
        absl::StrCat(Quoted(folder.string()),
                     " exists and is not an empty folder. Remove it, or name another."));
  }
  // An existing folder may be a mount point or someone's working folder, so it is not replaced.
  const fs::path hidden = (exists ? target : target.parent_path()) / (".partial-" + RandomHex(4));
  ABSL_RETURN_IF_ERROR(formats::CreateFoldersDurably(hidden));
  const absl::Cleanup remove = [&] { fs::remove_all(hidden, ignored); };
  ABSL_RETURN_IF_ERROR(fill(hidden));
  ABSL_ASSIGN_OR_RETURN(std::vector<fs::path> names, SyncedNames(hidden));
  return exists ? MoveFiles(std::move(names), last, hidden, target) : Rename(hidden, target);
}

}  // namespace ballast::hugging_face
