#include "formats/reports/load_trace_writer.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::formats {
namespace {

namespace fs = std::filesystem;

std::string Header(int experts) {
  std::string header = "step,layer";
  for (int expert = 0; expert < experts; ++expert) absl::StrAppend(&header, ",e", expert);
  return header;
}

// The length of the header and the whole rows before `step`; 0 if the file has another header.
int64_t BytesBefore(const fs::path& path, const std::string& header, int64_t step) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) || file.eof() || line != header) return 0;
  int64_t bytes = std::ssize(line) + 1;
  for (int64_t row_step = 0; std::getline(file, line) && !file.eof();
       bytes += std::ssize(line) + 1) {
    if (!absl::SimpleAtoi(line.substr(0, line.find(',')), &row_step) || row_step >= step) break;
  }
  return bytes;
}

}  // namespace

absl::Status LoadTraceWriter::CheckPath(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return CheckFolderIsWritable(path.parent_path());
  const std::string wanted = Header(1);
  std::string start(wanted.size(), '\0');
  const bool replaceable =
      fs::is_regular_file(path, ignored) &&
      (fs::is_empty(path, ignored) ||
       (std::ifstream(path).read(start.data(), std::ssize(start)) && start == wanted));
  if (!replaceable) {
    return absl::AlreadyExistsError(
        absl::StrCat(Quoted(path.string()), " exists and is not a load trace."));
  }
  return access(path.c_str(), W_OK) == 0 ? absl::OkStatus() : WriteError(path, errno);
}

absl::StatusOr<LoadTraceWriter> LoadTraceWriter::Open(const fs::path& path, int experts,
                                                      int64_t first_step) {
  ABSL_RETURN_IF_ERROR(CheckPath(path));
  const std::string header = Header(experts);
  const int64_t kept = BytesBefore(path, header, first_step);
  ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(path, kept));
  ABSL_RETURN_IF_ERROR(file.Write(kept == 0 ? header + "\n" : ""));
  return LoadTraceWriter(std::move(file));
}

absl::Status LoadTraceWriter::Write(int64_t step, int layer, std::span<const double> tokens) {
  std::string row = absl::StrCat(step, ",", layer);
  for (const double count : tokens) absl::StrAppend(&row, ",", static_cast<int64_t>(count));
  return file_.Write(row + "\n");
}

}  // namespace ballast::formats
