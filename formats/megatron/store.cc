#include "formats/megatron/store.h"

#include "absl/strings/str_format.h"
#include "formats/megatron/refusal.h"

namespace ballast::megatron {

absl::Status MissingTensor(const std::filesystem::path& file, const Parameter& parameter) {
  return Refusal(file, absl::StrFormat("lacks %s in fp32, bf16 or fp16, which its saved arguments "
                                       "call for. Use a whole checkpoint of a GPT model.",
                                       parameter.Shown(0)));
}

absl::Status UnusedTensor(const std::filesystem::path& file, std::string_view key) {
  return Refusal(file, absl::StrFormat("holds %s, for which the model of its saved arguments has "
                                       "no use in Ballast. Go on with it in Megatron.",
                                       Quoted(key)));
}

absl::Status MisshapenTensor(const std::filesystem::path& file, std::string_view key,
                             const Sizes& found, const Sizes& wanted) {
  return Damaged(file, absl::StrFormat("holds %s as %s, and its saved arguments make it %s",
                                       Quoted(key), SizesText(found), SizesText(wanted)));
}

}  // namespace ballast::megatron
