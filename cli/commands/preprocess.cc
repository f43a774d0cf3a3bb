#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/display/output.h"
#include "cli/parsing/command.h"
#include "common/system/signals.h"
#include "common/text.h"
#include "data/corpus.h"
#include "data/preprocess.h"
#include "formats/files/text_file.h"
#include "google/protobuf/struct.pb.h"
#include "worker/agent/machine.h"

namespace ballast::cli {
namespace {

constexpr int32_t kWideFromIds = 65'500;  // As in Megatron.
constexpr int32_t kMaxNarrowIds = 1 << 16;

// A bar of the bytes read, if standard error is a terminal. It is gone when this is.
class ReadingBar {
 public:
  explicit ReadingBar(int64_t total_bytes) : total_bytes_(total_bytes) {}
  ~ReadingBar() {
    if (drawn_at_ != absl::InfinitePast()) std::fputs(kClearLine, stderr);
  }

  void Update(int64_t bytes, int64_t tokens) {
    const absl::Time now = absl::Now();
    if (now - drawn_at_ < absl::Milliseconds(100)) return;
    const char* kind = std::getenv("TERM");
    winsize size{};
    if ((kind != nullptr && std::string_view(kind) == "dumb") ||
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) {
      return;
    }
    drawn_at_ = now;
    std::string text = absl::StrCat(FormatCount(tokens), " tokens");
    int64_t cells = 0;
    bytes = std::min(bytes, total_bytes_);
    const int64_t columns = (size.ws_col > 0 ? size.ws_col : 80) - 1;
    if (bytes > 0) {  // A pipe has no size.
      const absl::Duration left = (now - start_) / bytes * (total_bytes_ - bytes);
      text = absl::StrFormat("%d%% of %s  %s  %s left", 100 * bytes / total_bytes_,
                             FormatBytes(total_bytes_), text,
                             absl::FormatDuration(absl::Ceil(left, absl::Seconds(1))));
      // A line that wraps could not be erased, so the bar gives way to the figures.
      cells = std::min<int64_t>(30, columns - std::ssize(text) - 1);
    }
    std::string bar;
    for (int64_t cell = 0; cell < cells; ++cell) {
      bar += cell < cells * bytes / total_bytes_ ? "█" : "░";
    }
    absl::FPrintF(stderr, "%s%s%s%s", kClearLine, bar, cells > 0 ? " " : "",
                  text.substr(0, columns));
  }

 private:
  static constexpr const char* kClearLine = "\r\x1b[K";

  const int64_t total_bytes_;
  const absl::Time start_ = absl::Now();
  absl::Time drawn_at_ = absl::InfinitePast();
};

// A missing file is found here, and not after hours of work on those before it.
absl::StatusOr<int64_t> TotalBytes(const std::vector<std::string>& inputs) {
  int64_t total = 0;
  for (const std::string& input : inputs) {
    if (access(input.c_str(), R_OK) != 0) return formats::FileError(input, errno);
    std::error_code no_size;
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(input, no_size));
    if (!no_size) total += bytes;
  }
  return total;
}

absl::StatusOr<data::PreprocessOptions> OptionsFrom(const v1::PreprocessSettings& settings,
                                                    const formats::Tokenizer& tokenizer) {
  data::PreprocessOptions options{
      .inputs = {settings.input().begin(), settings.input().end()},
      .json_key = settings.json_keys(),
      .threads = settings.has_workers() ? settings.workers() : agent::UsableCores()};
  if (settings.append_eod()) {
    options.appended_id = settings.has_eod_id() ? settings.eod_id() : tokenizer.end_of_document();
    if (*options.appended_id < 0) return data::NoEndOfDocument();
  } else if (settings.has_eod_id()) {
    PrintErrorLine("warning: --eod-id does nothing without --append-eod. Add that, or remove it.");
  }
  return options;
}

absl::StatusOr<bool> IsWide(const v1::PreprocessSettings& settings, int32_t ids) {
  if (!settings.has_dtype()) return ids >= kWideFromIds;
  if (settings.dtype() == "int32" || ids <= kMaxNarrowIds) return settings.dtype() == "int32";
  return absl::InvalidArgumentError(absl::StrFormat(
      "--dtype uint16 holds ids up to 65,535, and these go up to %s. Remove it, or make it int32.",
      FormatCount(ids - 1)));
}

void PrintResult(const std::string& prefix, const data::IndexedWriter& writer, bool json) {
  if (!json) {
    PrintLine(absl::StrFormat("Wrote %s tokens of %s. Train on them with --data-path %s",
                              FormatCount(writer.tokens()), Plural(writer.documents(), "document"),
                              Quoted(prefix)));
    return;
  }
  google::protobuf::Struct result;
  auto& fields = *result.mutable_fields();
  fields["prefix"].set_string_value(Printable(prefix));
  // As protobuf's JSON writes 64-bit integers.
  fields["documents"].set_string_value(absl::StrCat(writer.documents()));
  fields["tokens"].set_string_value(absl::StrCat(writer.tokens()));
  PrintJson(result);
}

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::PreprocessSettings>();
  if (settings.input().empty() || settings.output_prefix().empty()) {
    return absl::InvalidArgumentError(
        "`ballast preprocess` needs a corpus and a name for its tokens. Give --input FILE and "
        "--output-prefix PREFIX.");
  }
  v1::TokenizerPatch patch;
  if (const auto& named = invocation.Get<v1::TokenizerSettings>(); named.has_tokenizer()) {
    ABSL_ASSIGN_OR_RETURN(patch, formats::FindTokenizer(named.tokenizer()));
  }
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(data::PreprocessOptions options, OptionsFrom(settings, *tokenizer));
  ABSL_ASSIGN_OR_RETURN(const int64_t total_bytes, TotalBytes(options.inputs));
  const int32_t ids = std::max(tokenizer->vocabulary_size(), options.appended_id.value_or(0) + 1);
  ABSL_ASSIGN_OR_RETURN(const bool wide, IsWide(settings, ids));

  BlockStopSignals();
  const std::string prefix =
      absl::StrCat(settings.output_prefix(), "_", settings.json_keys(), "_document");
  ABSL_ASSIGN_OR_RETURN(const auto writer, data::IndexedWriter::Create(prefix, wide));
  // It ends the process itself, since this thread may be waiting for a pipe.
  const StopSignalWatcher watcher([&writer](int) {
    writer->Discard();
    PrintErrorLine("\nerror: Interrupted. The unfinished files are removed.");
    std::_Exit(kFailed);
  });
  {
    ReadingBar bar(total_bytes);
    options.on_progress = [&](int64_t bytes) { bar.Update(bytes, writer->tokens()); };
    ABSL_RETURN_IF_ERROR(data::Preprocess(options, *tokenizer, *writer));
  }
  if (writer->tokens() == 0) {
    return absl::InvalidArgumentError("The input holds no text. Check --input.");
  }
  ABSL_RETURN_IF_ERROR(writer->Commit());
  PrintResult(prefix, *writer, invocation.json());
  return kDone;
}

}  // namespace

Command PreprocessCommand() {
  return {.name = "preprocess",
          .summary = "Tokenizes a corpus into a .bin/.idx pair.",
          .options = {v1::PreprocessSettings::descriptor(), v1::TokenizerSettings::descriptor()},
          .run = Run};
}

}  // namespace ballast::cli
