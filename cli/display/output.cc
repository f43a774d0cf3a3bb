#include "cli/display/output.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "google/protobuf/json/json.h"

namespace ballast::cli {
namespace {

void WriteLine(std::string_view line, FILE* stream) {
  const std::string whole = absl::StrCat(line, "\n");
  std::fwrite(whole.data(), 1, whole.size(), stream);
  std::fflush(stream);
}

size_t Characters(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void PrintLine(std::string_view line) { WriteLine(line, stdout); }
void PrintErrorLine(std::string_view line) { WriteLine(line, stderr); }

void PrintText(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

bool OutputHasColours() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && std::getenv("NO_COLOR") == nullptr &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string PrintableLines(std::string_view text) {
  std::string out;
  for (const std::string_view line : absl::StrSplit(text, '\n')) out += Printable(line) + "\n";
  out.pop_back();
  return out;
}

void PrintJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string json;
  const absl::Status status = google::protobuf::json::MessageToJsonString(message, &json, options);
  status.ok() ? PrintLine(json) : PrintErrorLine(absl::StrCat("error: ", status.message()));
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Characters(Printable(row[i])));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      absl::StrAppend(&line, cell, std::string(widths[i] - Characters(cell) + 2, ' '));
    }
    PrintLine(absl::StripTrailingAsciiWhitespace(line));
  }
}

bool OutputIsBroken() { return std::ferror(stdout) != 0; }

}  // namespace ballast::cli
