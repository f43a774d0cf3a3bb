#include "formats/files/named_files.h"

#include <sys/stat.h>

#include <cerrno>
#include <set>

#include "absl/status/status_macros.h"
#include "formats/files/output_file.h"
#include "formats/files/text_file.h"

namespace ballast::formats {

bool IsTextName(std::string_view name) {
  return name.ends_with(".json") || name.ends_with(".jinja") || name.ends_with(".txt");
}

absl::Status AddIfPresent(const std::filesystem::path& file, const std::string& name,
                          NamedFiles& files) {
  struct stat info{};
  if (stat(file.c_str(), &info) != 0)
    return errno == ENOENT ? absl::OkStatus() : FileError(file, errno);
  if (!S_ISREG(info.st_mode)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(files[name], IsTextName(name) ? ReadTextFile(file, kMaxNamedFileBytes)
                                                      : ReadBytes(file, kMaxNamedFileBytes));
  return absl::OkStatus();
}

absl::Status WriteNamedFiles(const NamedFiles& files, const std::filesystem::path& folder) {
  std::set<std::filesystem::path> subfolders;
  for (const auto& [name, bytes] : files) {
    std::filesystem::path subfolder = folder;
    for (const std::filesystem::path& part : std::filesystem::path(name).parent_path()) {
      subfolder /= part;
      if (mkdir(subfolder.c_str(), 0777) != 0 && errno != EEXIST)
        return WriteError(subfolder, errno);
      subfolders.insert(subfolder);
    }
    ABSL_RETURN_IF_ERROR(WriteFileDurably(folder / name, bytes));
  }
  for (const std::filesystem::path& subfolder : subfolders)
    ABSL_RETURN_IF_ERROR(SyncFolder(subfolder));
  return absl::OkStatus();
}

}  // namespace ballast::formats
