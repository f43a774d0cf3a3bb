#include <string>
#include <vector>

#include "absl/log/absl_check.h"
#include "formats/tokenizer/description.h"
#include "formats/tokenizer/pattern.h"
#include "formats/tokenizer/save.h"
#include "formats/tokenizer/tokenizer.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
namespace {

void Use(const std::string& path, std::string_view text) {
  const auto patch = formats::FindTokenizer(path);
  if (!Accepted(patch.status())) return;
  const auto tokenizer = formats::OpenTokenizer(*patch);
  if (!Accepted(tokenizer.status())) return;
  const int32_t size = (*tokenizer)->vocabulary_size();
  ABSL_CHECK((*tokenizer)->end_of_document() < size);
  if (const auto saved = formats::SaveTokenizer(*patch); Accepted(saved.status())) {
    ABSL_CHECK(saved->files.contains("tokenizer.json"));
  }
  std::vector<int32_t> ids;
  if (!Accepted((*tokenizer)->Encode(text, ids))) return;
  for (const int32_t id : ids) ABSL_CHECK(id >= 0 && id < size);
  ids.insert(ids.end(), {-1, size});
  (*tokenizer)->Decode(ids);
}

}  // namespace

// The input is a tokenizer.json or vocab.json, its merges or a text, and a tokenizer_config.json.
void TokenizerFiles(std::string_view input) {
  const auto [first, rest] = TwoFiles(input);
  const auto [second, config] = TwoFiles(rest);
  if (const auto pattern = formats::Pattern::Compile(second); Accepted(pattern.status())) {
    Accepted(
        pattern->Divide("a1 \u00e9\n", [](std::string_view, bool) { return absl::OkStatus(); }));
  }
  Accepted(formats::SentencePieceJson(std::string(first), {}, {}).status());
  Scratch().Write("tokenizer_config.json", config.empty() ? "{}" : config);
  Scratch().Write("merges.txt", second);
  Use(Scratch().Write("tokenizer.json", first), second);
  Use(Scratch().Write("vocab.json", first), second);
  // Other targets share the folder when the seeds are replayed.
  for (const char* name : {"tokenizer_config.json", "merges.txt", "tokenizer.json", "vocab.json"}) {
    std::filesystem::remove(Scratch().path() / name);
  }
}

}  // namespace ballast::fuzz
