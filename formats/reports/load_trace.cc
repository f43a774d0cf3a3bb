#include "formats/reports/load_trace.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/reports/csv_numbers.h"
#include "formats/reports/csv_rows.h"

namespace ballast::formats {
namespace {

constexpr int kMostTitleLines = 100;
// Whole numbers up to here are exact in a double.
constexpr double kLargestNumber = 9e15;

using Cells = std::vector<std::string_view>;

// Each column's position in a row.
struct Columns {
  size_t step = 0;
  size_t layer = 0;
  std::vector<size_t> experts;
  size_t count = 0;
  std::vector<std::string> ignored;
};

struct RowKey {
  int64_t step;
  int64_t layer;
  int64_t line;
  size_t position;  // Its index among the file's rows of loads.

  auto operator<=>(const RowKey&) const = default;
};

// "Expert_0 " becomes "expert0".
std::string ColumnKey(std::string_view cell) {
  std::string key;
  for (const char c : cell.substr(0, 64)) {
    if (absl::ascii_isalnum(c)) key += absl::ascii_tolower(c);
  }
  return key;
}

bool IsStep(std::string_view cell) {
  const std::string key = ColumnKey(cell);
  return key == "step" || key == "iteration" || key == "iter";
}

bool IsLayer(std::string_view cell) {
  const std::string key = ColumnKey(cell);
  return key == "layer" || key == "layerid" || key == "layeridx";
}

bool IsHeader(const Cells& cells) {
  return std::ranges::any_of(cells, IsStep) && std::ranges::any_of(cells, IsLayer);
}

std::optional<int> ExpertOf(std::string_view cell) {
  const std::string key = ColumnKey(cell);
  int expert = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(absl::StripPrefix(key, "expert"), "e"), &expert)) {
    return std::nullopt;
  }
  return expert;
}

class TraceParser {
 public:
  explicit TraceParser(std::string_view name) : name_(name) {}

  absl::StatusOr<LoadTrace> Parse(std::string_view text) {
    ABSL_ASSIGN_OR_RETURN(const CsvRows rows, FindHeader(text));
    ABSL_RETURN_IF_ERROR(ReadHeader(rows));
    ABSL_RETURN_IF_ERROR(FindDecimalMark(rows));
    ABSL_RETURN_IF_ERROR(ForEachRow(rows, [this](const CsvRows& row) { return ReadRow(row); }));
    return Assemble();
  }

 private:
  template <typename... Parts>
  absl::Status Fault(int64_t line, const Parts&... parts) const {
    return absl::InvalidArgumentError(absl::StrCat(name_, ", line ", line, ": ", parts...));
  }

  // Skips blank rows, comments, and the header where joined files repeat it.
  template <typename Visit>
  absl::Status ForEachRow(CsvRows rows, Visit visit) const {
    const Cells header = rows.cells();
    while (!rows.AtEnd()) {
      if (const absl::Status read = rows.Next(); !read.ok()) {
        return Fault(rows.line(), read.message());
      }
      if (rows.cells().empty() || rows.cells() == header) continue;
      ABSL_RETURN_IF_ERROR(visit(rows));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<CsvRows> FindHeader(std::string_view text) const;
  absl::Status ReadHeader(const CsvRows& header);
  absl::Status FindDecimalMark(const CsvRows& header);
  absl::StatusOr<int64_t> ReadIndex(const CsvRows& row, size_t column, std::string_view what) const;
  absl::Status ReadRow(const CsvRows& row);
  absl::StatusOr<LoadTrace> Assemble();

  std::string_view name_;
  Columns columns_;
  char decimal_mark_ = '.';
  std::set<int64_t> layers_;
  std::vector<RowKey> keys_;
  std::vector<double> loads_;
};

// The header's line also decides the delimiter. Anything above it is a title.
absl::StatusOr<CsvRows> TraceParser::FindHeader(std::string_view text) const {
  if (TrimCell(text).empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        name_, " is empty. It needs the header step,layer,e0,e1,... and rows of loads."));
  }
  std::string_view rest = text;
  for (int line = 1; line <= kMostTitleLines && !rest.empty(); ++line) {
    for (const char delimiter : {',', ';', '\t', '|', ' '}) {
      // NumPy writes the header as a comment.
      CsvRows rows(absl::StripPrefix(rest, "#"), delimiter, line);
      const absl::Status read = rows.Next();
      if (!IsHeader(rows.cells()) || !std::ranges::any_of(rows.cells(), [](std::string_view cell) {
            return ExpertOf(cell) && (cell.starts_with('0') || !absl::ascii_isdigit(cell[0]));
          })) {
        continue;
      }
      if (read.ok() || absl::IsOutOfRange(read)) return rows;
    }
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
  }
  const std::string_view start = TrimCell(text);
  return absl::InvalidArgumentError(absl::StrCat(
      name_, " has no header; it starts with ", Quoted(start.substr(0, start.find('\n'))),
      ". Save it as CSV with the columns step,layer,e0,e1,..."));
}

absl::Status TraceParser::ReadHeader(const CsvRows& header) {
  const Cells& cells = header.cells();
  columns_.count = cells.size();
  if (std::ranges::count_if(cells, IsStep) > 1 || std::ranges::count_if(cells, IsLayer) > 1) {
    return Fault(header.line(), "two columns give the step or the layer. Remove one.");
  }
  std::map<int, size_t> column_of_expert;
  for (size_t column = 0; column < cells.size(); ++column) {
    if (IsStep(cells[column])) {
      columns_.step = column;
    } else if (IsLayer(cells[column])) {
      columns_.layer = column;
    } else if (const std::optional<int> expert = ExpertOf(cells[column])) {
      if (!column_of_expert.emplace(*expert, column).second) {
        return Fault(header.line(), Quoted(cells[column]), " is a second column for expert ",
                     *expert, ". Rename or remove it.");
      }
    } else if (!cells[column].empty() && !ColumnKey(cells[column]).starts_with("unnamed")) {
      columns_.ignored.emplace_back(cells[column]);
    }
  }
  if (column_of_expert.size() > kMaxTraceExperts) {
    return Fault(header.line(), "there are more experts than the limit of ",
                 FormatCount(kMaxTraceExperts), ". Give each layer a row of its own.");
  }
  for (const auto& [expert, column] : column_of_expert) {
    if (expert != std::ssize(columns_.experts)) {
      return Fault(header.line(), "there is a column ", Quoted(cells[column]), " but no e",
                   columns_.experts.size(), ". Number the experts from e0, without gaps.");
    }
    columns_.experts.push_back(column);
  }
  return absl::OkStatus();
}

absl::Status TraceParser::FindDecimalMark(const CsvRows& header) {
  DecimalMarkSurvey survey;
  absl::Status doubt;
  ABSL_RETURN_IF_ERROR(ForEachRow(header, [&](const CsvRows& row) {
    for (const size_t column : columns_.experts) {
      if (column >= row.cells().size() || !survey.Add(row.cells()[column]) || !doubt.ok()) continue;
      doubt = Fault(row.line(), Quoted(row.cells()[column]),
                    " may have a decimal mark or a thousands separator. Save the file without "
                    "thousands separators, with commas between cells and points in fractions.");
    }
    return absl::OkStatus();
  }));
  const std::optional<char> mark = survey.Conclude(header.delimiter());
  if (!mark) return doubt;
  decimal_mark_ = *mark;
  return absl::OkStatus();
}

absl::StatusOr<int64_t> TraceParser::ReadIndex(const CsvRows& row, size_t column,
                                               std::string_view what) const {
  const std::string_view cell = row.cells()[column];
  // The loads may not have shown which mark the file uses.
  for (const char mark : {decimal_mark_, decimal_mark_ == '.' ? ',' : '.'}) {
    const std::optional<double> value = ParseNumber(cell, mark);
    if (value && *value >= 0 && *value <= kLargestNumber && *value == std::floor(*value)) {
      return static_cast<int64_t>(*value);
    }
  }
  return Fault(row.line(), "the ", what, " is ", cell.empty() ? "empty" : Quoted(cell),
               ". Make it a whole number from 0 up, or remove the row.");
}

absl::Status TraceParser::ReadRow(const CsvRows& row) {
  const Cells& cells = row.cells();
  const size_t needed =
      std::max({columns_.step, columns_.layer, std::ranges::max(columns_.experts)}) + 1;
  if (cells.size() < needed || cells.size() > columns_.count) {
    return Fault(row.line(), "the row that starts with ", Quoted(cells.front()), " has ",
                 Plural(std::ssize(cells), "cell"), ", but the header has ", columns_.count,
                 ". Give it a step, a layer and one load for each expert, or remove it.");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t step, ReadIndex(row, columns_.step, "step"));
  ABSL_ASSIGN_OR_RETURN(const int64_t layer, ReadIndex(row, columns_.layer, "layer"));
  layers_.insert(layer);
  if (layers_.size() > kMaxTraceLayers) {
    return Fault(row.line(), "layer ", layer, " is one more than the limit of ",
                 FormatCount(kMaxTraceLayers), " layers. Split the file by layer.");
  }
  keys_.push_back({step, layer, row.line(), keys_.size()});
  for (size_t expert = 0; expert < columns_.experts.size(); ++expert) {
    const std::string_view cell = cells[columns_.experts[expert]];
    const std::optional<double> load = ParseNumber(cell, decimal_mark_);
    if (!load || *load < 0 || *load > kLargestNumber) {
      return Fault(row.line(), "e", expert, " is ", cell.empty() ? "empty" : Quoted(cell),
                   ". Make it a number of tokens from 0 to 9e15, written like the other loads.");
    }
    loads_.push_back(*load);
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadTrace> TraceParser::Assemble() {
  if (keys_.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(name_, " has a header but no loads. Add a row for each step and layer."));
  }
  std::ranges::sort(keys_);
  const auto repeated = std::ranges::adjacent_find(
      keys_, {}, [](const RowKey& key) { return std::tie(key.step, key.layer); });
  if (repeated != keys_.end()) {
    return Fault(repeated[1].line, "step ", repeated->step, ", layer ", repeated->layer,
                 " is already on line ", repeated->line, ". Remove one, or add the two up.");
  }
  LoadTrace trace{.layers = {layers_.begin(), layers_.end()},
                  .experts = static_cast<int>(columns_.experts.size()),
                  .ignored_columns = columns_.ignored};
  trace.loads.reserve(loads_.size());
  for (auto key = keys_.begin(); key != keys_.end();) {
    const RowKey first = *key;
    trace.steps.push_back(first.step);
    for (const int64_t layer : trace.layers) {
      if (key == keys_.end() || key->step != first.step || key->layer != layer) {
        return Fault(first.line, "step ", first.step, " has no row for layer ", layer,
                     ", which other steps have. Add the row, or remove the step.");
      }
      const auto row = std::span(loads_).subspan(key->position * trace.experts, trace.experts);
      trace.loads.insert(trace.loads.end(), row.begin(), row.end());
      ++key;
    }
  }
  return trace;
}

}  // namespace

absl::StatusOr<LoadTrace> ParseLoadTrace(std::string_view text, std::string_view name) {
  return TraceParser(name).Parse(text);
}

absl::StatusOr<LoadTrace> ReadLoadTrace(const std::filesystem::path& path) {
  const bool piped = path == "-";
  const absl::StatusOr<std::string> text =
      ReadTextFile(piped ? "/dev/stdin" : path, kMaxTraceBytes);
  if (absl::IsOutOfRange(text.status())) {
    return absl::OutOfRangeError(absl::StrCat(text.status().message(), " Keep fewer steps."));
  }
  ABSL_RETURN_IF_ERROR(text.status());
  return ParseLoadTrace(*text, piped ? "Standard input" : Printable(path.string()));
}

}  // namespace ballast::formats
