#include "formats/megatron/rank_file.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "formats/megatron/refusal.h"

namespace ballast::megatron {
namespace {

absl::StatusOr<RankChunk> ReadChunk(const Value& state_dict, Archive& archive, int64_t& budget) {
  constexpr size_t kMaxKeyBytes = 512;
  const std::filesystem::path& file = archive.place().file;
  RankChunk chunk;
  for (const auto& [name, value] : state_dict.Entries()) {
    const std::string_view key = name->text;
    if (--budget < 0) return Damaged(file, "has tensors that are larger than it is");
    if (value->is_none() || IsRedundant(key.substr(0, kMaxKeyBytes), {})) continue;
    std::optional<TensorView> view = TensorView::Of(*value);
    if (!view && IsTensor(*value)) {
      return Refusal(file, absl::StrFormat("holds %s as a damaged tensor, or in another type than "
                                           "fp32, bf16 or fp16. Use a checkpoint in one of those.",
                                           Quoted(key)));
    }
    if (!view || key.size() > kMaxKeyBytes) return UnusedTensor(file, key);
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, archive.SizeOf(view->storage));
    budget -= view->elements();
    if (budget < 0 || (view->offset + view->elements()) * view->element_bytes() > bytes)
      return Damaged(file, absl::StrCat("has too few bytes for ", Quoted(key)));
    if (!chunk.index_of.try_emplace(std::string(key), chunk.tensors.size()).second)
      return Damaged(file, absl::StrCat("holds ", Quoted(key), " twice"));
    chunk.tensors.push_back({std::string(key), {std::move(view)}});
  }
  return chunk;
}

}  // namespace

absl::StatusOr<RankFile> RankFile::Of(const Value& pickle, OpenArchives& archives,
                                      const ArchivePlace& place) {
  std::vector<const Value*> state_dicts;
  while (!pickle[absl::StrCat("model", state_dicts.size())].is_none())
    state_dicts.push_back(&pickle[absl::StrCat("model", state_dicts.size())]);
  if (state_dicts.empty() && !pickle["model"].is_none()) state_dicts = {&pickle["model"]};
  if (state_dicts.empty()) return Damaged(place.file, "holds no model");
  // Views that shared a storage many times would let a small file stand for a model of any size.
  ABSL_ASSIGN_OR_RETURN(int64_t budget, SizeOfFile(place.file));
  ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives.At(place));
  RankFile file{place, place};
  for (const Value* state_dict : state_dicts) {
    ABSL_ASSIGN_OR_RETURN(file.chunks.emplace_back(), ReadChunk(*state_dict, *archive, budget));
  }
  return file;
}

}  // namespace ballast::megatron
