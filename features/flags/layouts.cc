// Every parallel layout trains the same job, so one that Ballast lacks can become one that it has.
#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "features/flags/aliases.h"
#include "features/model/stages.h"

namespace ballast::features {
namespace {

constexpr const char* kContextSize = "context-parallel-size";

bool HasAny(const OtherArgs& other, std::initializer_list<const char*> flags) {
  return std::ranges::any_of(flags, [&other](const char* flag) { return other.Has(flag); });
}

void ShareLayersEvenly(v1::Args& args) {
  const int stages = args.pipeline_model_parallel_size();
  if (args.num_layers() < stages || args.has_num_layer_list() || ChunkLayers(args, stages).ok()) {
    return;
  }
  // The first stage holds the most activations, so the later ones take what is left over.
  std::vector<int> layers(stages);
  for (int stage = 0; stage < stages; ++stage) layers[stage] = (args.num_layers() + stage) / stages;
  args.set_num_layer_list(absl::StrJoin(layers, ","));
  args.clear_num_layers_per_virtual_pipeline_stage();
  args.clear_num_virtual_stages_per_pipeline_rank();
}

// MindSpeed's switch multiplies the expert-parallel size by the tensor-parallel size, as this does.
void ExtendExpertRanks(const std::string& flag, OtherArgs& other) {
  v1::Args& args = other.args();
  const int64_t ranks =
      int64_t{args.expert_model_parallel_size()} * args.tensor_model_parallel_size();
  if (!args.has_num_experts() || args.num_experts() % ranks != 0 ||
      other.job().spec().world_size() % (ranks * args.pipeline_model_parallel_size()) != 0) {
    return;
  }
  args.set_expert_model_parallel_size(static_cast<int32_t>(ranks));
  other.Advise(flag, absl::StrFormat("The job runs with --expert-model-parallel-size %d, which "
                                     "spreads the experts as widely, with the same results.",
                                     ranks));
}

// The sizes whose product is the number of a pipeline stage's ranks.
struct StageLayout {
  int64_t tensor = 1;
  int64_t context = 1;
  int64_t data = 1;

  int64_t ranks() const { return tensor * context * data; }
};

int64_t MicroBatchTokens(const v1::Args& args) {
  return int64_t{args.micro_batch_size()} * args.seq_length();
}

// The largest tensor-parallel size that can split the heads and, under sequence parallelism, each
// context-parallel rank's tokens.
int64_t MaxTensorParallelSize(const v1::Args& args, int64_t context = 1) {
  int64_t most = args.num_attention_heads();
  if (args.group_query_attention()) most = std::gcd(most, args.num_query_groups());
  return std::gcd(most, MicroBatchTokens(args) / context);
}

// Multiplies `kept` by as much of `spare` as fits, and prefers data parallelism, which communicates
// least.
StageLayout AssignSpareRanks(const Job& job, StageLayout kept, int64_t spare) {
  const v1::Args& args = job.args();
  const int stages = args.pipeline_model_parallel_size();
  const auto chunks = ChunkLayers(args, stages);
  const bool interleaved = chunks.ok() && std::ssize(*chunks) > stages;
  const int64_t round = int64_t{args.micro_batch_size()} * (interleaved ? stages : 1);
  const auto headroom = [](int64_t most, int64_t used) {
    return most % used == 0 ? most / used : 1;
  };
  const int64_t data = std::gcd(spare, headroom(job.BatchDivisor(), round * kept.data));
  const int64_t tensor =
      std::gcd(spare / data, headroom(MaxTensorParallelSize(args, kept.context), kept.tensor));
  return {.tensor = kept.tensor * tensor, .context = kept.context, .data = kept.data * data};
}

// Gives the job this layout, and returns a sentence that describes the change.
std::string AdoptLayout(StageLayout stage, Job& job) {
  v1::Args& args = job.mutable_args();
  std::string changes;
  if (const int64_t world = stage.ranks() * args.pipeline_model_parallel_size();
      world != job.spec().world_size()) {
    absl::StrAppend(&changes, " --world-size ", world);
    job.mutable_spec().set_world_size(static_cast<int32_t>(world));
    const int64_t expert = std::gcd(args.expert_model_parallel_size(), stage.ranks());
    if (expert != args.expert_model_parallel_size()) {
      absl::StrAppend(&changes, " --expert-model-parallel-size ", expert);
      args.set_expert_model_parallel_size(static_cast<int32_t>(expert));
    }
  }
  if (stage.tensor != args.tensor_model_parallel_size()) {
    absl::StrAppend(&changes, " --tensor-model-parallel-size ", stage.tensor,
                    stage.tensor > 1 ? " --sequence-parallel" : "");
    args.set_tensor_model_parallel_size(static_cast<int32_t>(stage.tensor));
    args.set_sequence_parallel(stage.tensor > 1);
  }
  if (stage.context != args.context_parallel_size()) {
    absl::StrAppend(&changes, " --", kContextSize, " ", stage.context);
    args.set_context_parallel_size(static_cast<int32_t>(stage.context));
  }
  return absl::StrFormat("The job runs on %s%s%s, with the same results.",
                         Plural(stage.data, "data-parallel rank"), changes.empty() ? "" : " under",
                         changes);
}

// Finds another use for the tensor-parallel ranks over which the heads do not divide, and for the
// context-parallel ranks over which the tokens do not.
void ReassignRanks(OtherArgs& other) {
  v1::Args& args = other.args();
  const layout::RankGrid given = other.job().grid();
  // A job that lacks these flags, or whose sizes do not divide, is left to the rules that report
  // it.
  const bool complete = args.has_micro_batch_size() && args.has_num_attention_heads();
  if (!complete || given.world % (int64_t{given.tensor_parallel} * given.stages) != 0) return;

  const char* uneven = other.Has("tp-2d") ? "tp-2d" : "unaligned-linear";
  StageLayout kept{.tensor = given.tensor_parallel};
  if (other.Has(uneven)) kept.tensor = std::gcd(kept.tensor, MaxTensorParallelSize(args));
  // A script's world may have been shrunk to less than its context-parallel size.
  const int64_t present = std::gcd(given.context_parallel, given.dense_replicas());
  // Another tensor-parallel size comes with sequence parallelism.
  const int64_t shards =
      args.sequence_parallel() || kept.tensor != given.tensor_parallel ? kept.tensor : 1;
  const int64_t tokens = MicroBatchTokens(args);
  kept.context = std::gcd(present, tokens / std::gcd(tokens, shards));
  kept.data = given.dense_replicas() / present;
  if (kept.context == given.context_parallel && kept.tensor == given.tensor_parallel) return;

  if (!args.has_global_batch_size()) {
    const int64_t batch = args.micro_batch_size() * kept.data;
    if (batch > INT32_MAX) return;
    args.set_global_batch_size(static_cast<int32_t>(batch));
  }
  const std::string outcome = AdoptLayout(
      AssignSpareRanks(other.job(), kept, given.stage_ranks() / kept.ranks()), other.job());
  if (kept.tensor != given.tensor_parallel) other.Advise(uneven, outcome);
  if (kept.context == given.context_parallel) return;
  other.job().Warning(
      {kContextSize, present != given.context_parallel ? "world-size" : "seq-length"},
      absl::StrFormat(
          "--%s %d does not divide the %s. %s", kContextSize, given.context_parallel,
          present != given.context_parallel
              ? absl::StrCat(Plural(given.dense_replicas(), "rank"), " that hold the same weights")
              : absl::StrCat(Plural(tokens / shards, "token"), " that they would share"),
          outcome));
}

}  // namespace

void ReplaceLayouts(OtherArgs& other) {
  v1::Args& args = other.args();
  if (HasAny(other,
             {"account-for-embedding-in-pipeline-split", "account-for-loss-in-pipeline-split",
              "pipeline-model-parallel-layout", "pipeline-num-transformer-layers"})) {
    ShareLayersEvenly(args);
  }
  const char* extend = other.Has("moe-extended-tp") ? "moe-extended-tp" : "moe-tp-extend-ep";
  if (other.Has(extend)) ExtendExpertRanks(extend, other);
  ReassignRanks(other);
}

}  // namespace ballast::features
