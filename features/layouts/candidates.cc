#include "features/layouts/candidates.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace ballast::features::layouts {

namespace {

// A micro-batch of more tokens is no more efficient on any device.
constexpr int64_t kMaxTokens = 1 << 16;
// Each micro-batch size that is tried is at least this many times the one before.
constexpr double kSizeStep = 1.3;

std::vector<int> DivisorsOf(int number) {
  std::vector<int> divisors;
  for (int small = 1; small <= number / small; ++small) {
    if (number % small != 0) continue;
    divisors.push_back(small);
    if (small != number / small) divisors.push_back(number / small);
  }
  std::ranges::sort(divisors);
  return divisors;
}

// The divisors of `number`, or if the flag is kept, its own size if that is one.
std::vector<int> Choices(const SearchSpace& space, std::string_view flag, int own, int number) {
  if (!space.Keeps(flag)) return DivisorsOf(number);
  return own > 0 && number % own == 0 ? std::vector{own} : std::vector<int>();
}

// `samples` are those of one data-parallel rank in a step.
std::vector<int> MicroBatchSizes(const SearchSpace& space, int samples) {
  const v1::Args& args = space.args;
  std::vector<int> sizes;
  int last = 0;
  for (const int size : Choices(space, "micro-batch-size", args.micro_batch_size(), samples)) {
    const bool is_worth_trying =
        size >= kSizeStep * last && (size == 1 || int64_t{size} * args.seq_length() <= kMaxTokens);
    if (is_worth_trying) last = size;
    if (args.release_gradients() ? size == samples
                                 : is_worth_trying || size == args.micro_batch_size()) {
      sizes.push_back(size);
    }
  }
  return sizes;
}

// Adds a layout under each sharding that would make a difference to it.
void AddShardings(const SearchSpace& space, Layout layout, std::vector<Layout>& layouts) {
  const v1::Args& args = space.args;
  const int stage_ranks = space.world / layout.split->stages;
  const bool shares_embedding =
      layout.split->stages > 1 && !args.untie_embeddings_and_output_weights();
  layout.reuse_fp32_param = space.may_reuse_fp32_param;
  const auto add = [&](Sharding sharding) {
    layout.sharding = sharding;
    layout.overlap =
        sharding >= Sharding::kGradients || (HasReplicas(space, layout) && space.overlap_pays);
    layout.learns_order = sharding == Sharding::kWeights && space.may_learn_order;
    layouts.push_back(layout);
  };
  if (!space.needs_sharded_optimizer) add(Sharding::kNone);
  // Tensor-parallel ranks alone still shard the tensors that they replicate.
  if (space.needs_sharded_optimizer || stage_ranks > 1 || shares_embedding)
    add(Sharding::kOptimizer);
  if (stage_ranks == 1) return;
  add(Sharding::kGradients);
  add(Sharding::kWeights);
}

void AddCandidates(const SearchSpace& space, const StageSplit& split, int tensor, int context,
                   std::vector<Layout>& layouts) {
  const v1::Args& args = space.args;
  const int stage_ranks = space.world / split.stages;
  const int data = stage_ranks / tensor / context;
  if (space.batch_divisor % data != 0) return;
  const int samples = space.batch_divisor / data;
  const std::vector<int> expert_sizes =
      Choices(space, "expert-model-parallel-size", args.expert_model_parallel_size(),
              std::gcd(stage_ranks, std::max(1, args.num_experts())));
  for (const int size : MicroBatchSizes(space, samples)) {
    if (split.chunks > 1 && samples / size % split.stages != 0) continue;
    const int64_t tokens = int64_t{size} * args.seq_length();
    if (tokens % context != 0) continue;
    for (const bool sequence : {false, true}) {
      const bool divides = tensor > 1 && tokens / context % tensor == 0;
      if (sequence ? !divides : tensor > 1 && args.has_num_experts()) continue;
      for (const int expert : expert_sizes) {
        if (expert == 1 && args.enable_expert_placement()) continue;
        AddShardings(space, {tensor, sequence, &split, expert, size, context}, layouts);
      }
    }
    // To split a larger micro-batch only costs traffic, where the ranks could take one each.
    if (context > 1) break;
  }
}

}  // namespace

bool SearchSpace::Keeps(std::string_view flag) const { return std::ranges::count(kept, flag) > 0; }

bool HasReplicas(const SearchSpace& space, const Layout& layout) {
  const int stage_ranks = space.world / layout.split->stages;
  return stage_ranks > layout.tensor_parallel ||
         (space.args.has_num_experts() && stage_ranks > layout.expert_parallel);
}

std::vector<int> StageCounts(const SearchSpace& space) {
  std::vector<int> counts = Choices(space, "pipeline-model-parallel-size",
                                    space.args.pipeline_model_parallel_size(), space.world);
  std::erase_if(counts, [&space](int stages) { return stages > space.args.num_layers(); });
  return counts;
}

std::vector<Layout> Candidates(const SearchSpace& space, const StageSplit& split) {
  const v1::Args& args = space.args;
  const bool has_groups = args.group_query_attention() && !args.multi_latent_attention();
  const int heads = std::gcd(args.num_attention_heads(), has_groups ? args.num_query_groups() : 0);
  std::vector<Layout> layouts;
  for (const int tensor :
       Choices(space, "tensor-model-parallel-size", args.tensor_model_parallel_size(),
               std::gcd(heads, space.world / split.stages))) {
    for (const int context : Choices(space, "context-parallel-size", args.context_parallel_size(),
                                     space.world / split.stages / tensor)) {
      AddCandidates(space, split, tensor, context, layouts);
    }
  }
  return layouts;
}

}  // namespace ballast::features::layouts
