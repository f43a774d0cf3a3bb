#include "formats/megatron/saved_layout.h"

#include <algorithm>

namespace ballast::megatron {

std::optional<SavedLayout> SavedLayout::Of(const SavedArgs& saved, int experts) {
  constexpr int kMaxRanks = 1 << 16;
  const auto size = [&saved](const char* name, int otherwise) {
    return static_cast<int>(std::min<int64_t>(saved.Count(name, otherwise), kMaxRanks + 1));
  };
  SavedLayout ranks;
  ranks.tensor = size("tensor_model_parallel_size", 1);
  ranks.pipeline = size("pipeline_model_parallel_size", 1);
  ranks.virtual_stages = size("virtual_pipeline_model_parallel_size", 1);
  ranks.expert = size("expert_model_parallel_size", 1);
  ranks.expert_tensor = size("expert_tensor_parallel_size", ranks.tensor);
  if (std::min({ranks.tensor, ranks.pipeline, ranks.virtual_stages, ranks.expert,
                ranks.expert_tensor}) < 1 ||
      experts % ranks.expert != 0) {
    return std::nullopt;
  }
  const double chunks = static_cast<double>(std::max(ranks.tensor, ranks.expert_tensor)) *
                        ranks.expert * ranks.pipeline * ranks.virtual_stages;
  return chunks <= kMaxRanks ? std::optional(ranks) : std::nullopt;
}

std::optional<std::vector<layout::Range>> ChunkLayers(const SavedArgs& saved,
                                                      const SavedLayout& ranks, int layers) {
  if (ranks.pipeline == 1) return std::vector<layout::Range>{{0, layers}};
  if (saved.IsOn("pipeline_model_parallel_layout") || saved.IsOn("num_layer_list"))
    return std::nullopt;
  const int64_t first = saved.Count("decoder_first_pipeline_num_layers", -1);
  const int64_t last = saved.Count("decoder_last_pipeline_num_layers", -1);
  const int embedding = saved.IsOn("account_for_embedding_in_pipeline_split") ? 1 : 0;
  const int loss = saved.IsOn("account_for_loss_in_pipeline_split") ? 1 : 0;
  if (first > layers || last > layers) return std::nullopt;
  const int64_t even_stages = ranks.pipeline - (first >= 0 ? 1 : 0) - (last >= 0 ? 1 : 0);
  const int64_t even_layers =
      layers + embedding + loss - std::max<int64_t>(0, first) - std::max<int64_t>(0, last);
  std::vector<layout::Range> chunks(ranks.pipeline * ranks.virtual_stages);
  int64_t end = 0;
  for (int i = 0; i < std::ssize(chunks); ++i) {
    int64_t of_stage = even_layers / std::max<int64_t>(1, even_stages);
    if (i % ranks.pipeline == 0 && first >= 0) of_stage = first;
    if (i % ranks.pipeline == ranks.pipeline - 1 && last >= 0) of_stage = last;
    const int64_t count = of_stage / ranks.virtual_stages - (i == 0 ? embedding : 0) -
                          (i + 1 == std::ssize(chunks) ? loss : 0);
    if (count < 0) return std::nullopt;
    chunks[i] = {end, end + count};
    end += count;
  }
  if (end != layers) return std::nullopt;
  return chunks;
}

}  // namespace ballast::megatron
