#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/display/progress.h"
#include "common/system/signals.h"
#include "common/text.h"
#include "data/corpus.h"
#include "data/preprocess.h"
#include "formats/files/text_file.h"
#include "google/protobuf/struct.pb.h"
#include "worker/agent/machine.h"

namespace ballast::cli {
namespace {

// As in Megatron, ids are stored as int32 by default from this vocabulary size up.
constexpr int32_t kMinInt32Vocabulary = 65'500;
constexpr int32_t kMaxUint16Vocabulary = 1 << 16;

// It also reports a missing input, which would otherwise show only after hours of work on the
// others.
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

absl::StatusOr<data::PreprocessOptions> PreprocessOptionsFrom(
    const v1::PreprocessSettings& settings, const formats::Tokenizer& tokenizer) {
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

absl::StatusOr<bool> StoresInt32(const v1::PreprocessSettings& settings, int32_t ids) {
  if (!settings.has_dtype()) return ids >= kMinInt32Vocabulary;
  if (settings.dtype() == "int32" || ids <= kMaxUint16Vocabulary)
    return settings.dtype() == "int32";
  return absl::InvalidArgumentError(absl::StrFormat(
      "--dtype uint16 holds ids up to 65,535, and these go up to %s. Remove it, or make it int32.",
      FormatCount(ids - 1)));
}

void PrintPreprocessResult(const std::string& prefix, const data::IndexedWriter& writer,
                           bool json) {
  if (!json) {
    PrintLine(absl::StrFormat("Wrote %s tokens of %s. Train on them with --data-path %s",
                              FormatCount(writer.tokens()), Plural(writer.documents(), "document"),
                              Quoted(prefix)));
    return;
  }
  google::protobuf::Struct result;
  auto& fields = *result.mutable_fields();
  fields["prefix"].set_string_value(Printable(prefix));
  // These are strings, like 64-bit integers in the rest of the JSON output.
  fields["documents"].set_string_value(absl::StrCat(writer.documents()));
  fields["tokens"].set_string_value(absl::StrCat(writer.tokens()));
  PrintJson(result);
}

absl::StatusOr<ExitStatus> RunPreprocess(const Invocation& invocation) {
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
  ABSL_ASSIGN_OR_RETURN(data::PreprocessOptions options,
                        PreprocessOptionsFrom(settings, *tokenizer));
  ABSL_ASSIGN_OR_RETURN(const int64_t total_bytes, TotalBytes(options.inputs));
  const int32_t ids = std::max(tokenizer->vocabulary_size(), options.appended_id.value_or(0) + 1);
  ABSL_ASSIGN_OR_RETURN(const bool int32_ids, StoresInt32(settings, ids));

  BlockStopSignals();
  const std::string prefix =
      absl::StrCat(settings.output_prefix(), "_", settings.json_keys(), "_document");
  ABSL_ASSIGN_OR_RETURN(const auto writer, data::IndexedWriter::Create(prefix, int32_ids));
  // The watcher ends the process itself, because this thread may be blocked on a pipe.
  const StopSignalWatcher watcher([&writer](int) {
    writer->Discard();
    PrintErrorLine("\nerror: Interrupted. The unfinished files are removed.");
    std::_Exit(kFailed);
  });
  {
    PreprocessBar bar(total_bytes);
    options.on_progress = [&](int64_t bytes) { bar.Update(bytes, writer->tokens()); };
    ABSL_RETURN_IF_ERROR(data::Preprocess(options, *tokenizer, *writer));
  }
  if (writer->tokens() == 0) {
    return absl::InvalidArgumentError("The input holds no text. Check --input.");
  }
  ABSL_RETURN_IF_ERROR(writer->Commit());
  PrintPreprocessResult(prefix, *writer, invocation.json());
  return kDone;
}

}  // namespace

Command PreprocessCommand() {
  return {.name = "preprocess",
          .summary = "Tokenizes a corpus into a .bin/.idx pair.",
          .options = {v1::PreprocessSettings::descriptor(), v1::TokenizerSettings::descriptor()},
          .run = RunPreprocess};
}

}  // namespace ballast::cli
