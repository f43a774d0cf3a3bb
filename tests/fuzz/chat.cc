#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "data/conversations/record_encoder.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
namespace {

constexpr std::string_view kRecord = R"({"messages": [
  {"role": "system", "content": "S"}, {"role": "user", "content": " Qé "},
  {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]},
  {"role": "tool", "content": "R"}, {"role": "assistant", "content": "<think>T</think>A"}],
  "tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": [null, true]}}}]})";

// Encodes every record of a file with the tokenizer of bytes, which has no files.
void EncodeRecords(const std::filesystem::path& path, const ChatConfig& config) {
  constexpr int64_t kSeqLength = 200;
  v1::TokenizerPatch patch;
  patch.set_type("ByteTokenizer");
  const auto tokenizer = formats::OpenTokenizer(patch);
  ABSL_CHECK_OK(tokenizer);
  const auto encoder = data::RecordEncoder::Open(config, kSeqLength, patch, **tokenizer);
  auto file = data::RecordFile::Open(path);
  if (!Accepted(encoder.status()) || !Accepted(file.status())) return;
  data::Tally tally;
  for (auto text = file->Next(); Accepted(text.status()) && *text; text = file->Next()) {
    const auto record = encoder->Encode(path, **text, tally);
    if (!Accepted(record.status())) continue;
    const layout::Samples& samples = record->samples;
    ABSL_CHECK(samples.trained.size() == samples.ids.size());
    ABSL_CHECK(record->is_skipped == (samples.labels() == 0));
    ABSL_CHECK(std::ranges::all_of(samples.lengths, [](int64_t n) { return n <= kSeqLength; }));
  }
  for (const std::string& warning : tally.Warnings()) CheckMessage(warning);
}

}  // namespace

void ChatTemplate(std::string_view input) {
  static const auto* const records =
      new std::string(Scratch().Write("record.json", absl::StrCat("[", kRecord, "]")));
  EncodeRecords(*records, {.template_file = Scratch().Write("template.jinja", input)});
}

// The input is a file of records, and perhaps the value of `map-keys`.
void Conversations(std::string_view input) {
  const auto [records, keys] = TwoFiles(input);
  EncodeRecords(Scratch().Write("records.jsonl", records),
                {.prompt_type = "qwen3", .map_keys = std::string(keys)});
}

}  // namespace ballast::fuzz
