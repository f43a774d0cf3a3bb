#include "formats/megatron/saved_tokenizer.h"

#include <string>

#include "common/flags.h"
#include "formats/tokenizer/files.h"
#include "formats/tokenizer/tokenizer.h"
#include "plan/data.h"

namespace ballast::megatron {

std::optional<v1::TokenizerPatch> FindSavedTokenizer(const SavedArgs& saved,
                                                     const std::filesystem::path& checkpoint) {
  v1::Args named;
  named.set_tokenizer_type(saved.Text("tokenizer_type"));
  for (const char* name :
       {"tokenizer_model", "tokenizer_name_or_path", "vocab_file", "merge_file"}) {
    if (const std::string path = saved.Text(name); path.starts_with('/'))
      FindFlag(v1::Args::descriptor(), name)->Set({path}, named).IgnoreError();
  }
  v1::TokenizerPatch patch = plan::TokenizerOf(named);
  if (FindFlag(v1::Args::descriptor(), "tokenizer-type")->Check(named).ok() &&
      formats::HasFiles(patch) && !patch.path().empty() && formats::OpenTokenizer(patch).ok()) {
    return patch;
  }
  std::error_code ignored;
  const auto beside =
      formats::FindTokenizer(std::filesystem::canonical(checkpoint, ignored).parent_path());
  return beside.ok() ? std::optional(*beside) : std::nullopt;
}

}  // namespace ballast::megatron
