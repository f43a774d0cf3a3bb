// Tensor, context and pipeline parallelism. `CheckRanks` checks that their sizes divide the job.

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/stages.h"
#include "layout/pipeline.h"

namespace ballast::features {
namespace {

constexpr const char* kTensorSize = "tensor-model-parallel-size";
constexpr const char* kPipelineSize = "pipeline-model-parallel-size";
constexpr const char* kLayersPerChunk = "num-layers-per-virtual-pipeline-stage";
constexpr const char* kChunksPerStage = "num-virtual-stages-per-pipeline-rank";
constexpr const char* kFirstStageLayers = "decoder-first-pipeline-num-layers";
constexpr const char* kLastStageLayers = "decoder-last-pipeline-num-layers";
constexpr const char* kLayerList = "num-layer-list";

void CheckShardedWidths(Job& job) {
  const v1::Args& args = job.args();
  const int ranks = args.tensor_model_parallel_size();
  for (const auto& [flag, width] :
       {std::pair{"padded-vocab-size", args.padded_vocab_size()},
        {"ffn-hidden-size", args.ffn_hidden_size()},
        {"moe-shared-expert-intermediate-size", args.moe_shared_expert_intermediate_size()}}) {
    if (width == 0 || width >= ranks) continue;
    job.Error({flag, kTensorSize},
              absl::StrFormat("--%s %d leaves nothing for some of the %d tensor-parallel ranks. "
                              "Raise it, or lower --%s.",
                              flag, width, ranks, kTensorSize));
  }
}

void CheckTensorParallel(Job& job) {
  const v1::Args& args = job.args();
  if (args.expert_tensor_parallel_size() > 1) {
    job.Warning(
        {"expert-tensor-parallel-size"},
        absl::StrFormat("--expert-tensor-parallel-size %d runs as 1: experts stay whole, "
                        "and spread over the tensor- and data-parallel ranks together. The results "
                        "are the same; for the same memory, multiply "
                        "--expert-model-parallel-size by %d.",
                        args.expert_tensor_parallel_size(), args.expert_tensor_parallel_size()));
  }
  if (args.tensor_model_parallel_size() == 1) {
    if (!args.sequence_parallel()) return;
    job.Note({"sequence-parallel"},
             "--sequence-parallel has no effect with one tensor-parallel rank.");
    return;
  }
  CheckShardedWidths(job);
  if (args.has_num_experts()) {
    job.Requires(kTensorSize, "sequence-parallel",
                 "with experts, each tensor-parallel rank routes its own share of the tokens");
  }
}

Patches TensorParallelPatches(const v1::Args& args) {
  if (args.tensor_model_parallel_size() == 1) return {};
  Patches patches(1);
  patches[0].mutable_tensor_split()->set_ranks(args.tensor_model_parallel_size());
  patches[0].mutable_tensor_split()->set_sequence_parallel(args.sequence_parallel());
  return patches;
}

Patches ContextParallelPatches(const v1::Args& args) {
  if (args.context_parallel_size() == 1) return {};
  Patches patches(1);
  patches[0].mutable_context_split()->set_ranks(args.context_parallel_size());
  return patches;
}

void WarnOfBubble(Job& job) {
  const v1::Args& args = job.args();
  const int stages = args.pipeline_model_parallel_size();
  const auto chunks = ChunkLayers(args, stages);
  if (!job.valid() || !chunks.ok()) return;
  const int64_t round = int64_t{args.micro_batch_size()} * job.grid().data_parallel();
  const layout::PipelineSchedule schedule{.stages = stages,
                                          .chunks = static_cast<int>(chunks->size()) / stages,
                                          .micro_batches = args.global_batch_size() / round};
  if (schedule.micro_batches >= stages) return;
  job.Warning({"global-batch-size", kPipelineSize},
              absl::StrFormat("A step has fewer micro-batches than the %d stages, so each stage is "
                              "idle for %.0f%% of it. Raise --global-batch-size, or lower "
                              "--micro-batch-size.",
                              stages, 100 * schedule.Bubble()));
}

void CheckPipeline(Job& job) {
  const bool staged = job.args().pipeline_model_parallel_size() > 1;
  job.WarnIfIdle(
      {kLayersPerChunk, kChunksPerStage, kFirstStageLayers, kLastStageLayers, kLayerList}, staged,
      kPipelineSize, "above 1");
  if (!staged) return;
  job.Excludes(kLayersPerChunk, kChunksPerStage, "both cut a stage into model chunks");
  for (const char* uneven : {kFirstStageLayers, kLastStageLayers, kLayerList}) {
    job.Excludes(kLayersPerChunk, uneven,
                 "uneven stages interleave by --num-virtual-stages-per-pipeline-rank");
  }
  for (const char* end : {kFirstStageLayers, kLastStageLayers})
    job.Excludes(kLayerList, end, "both count that stage's layers");
  WarnOfBubble(job);
}

Patches PipelinePatches(const v1::Args& args) {
  const int stages = args.pipeline_model_parallel_size();
  if (stages == 1) return {};
  const std::vector<int> chunks = *ChunkLayers(args, stages);
  Patches patches(1);
  patches[0].mutable_pipeline()->set_stages(stages);
  patches[0].mutable_pipeline()->mutable_chunk_layers()->Assign(chunks.begin(), chunks.end());
  return patches;
}

}  // namespace

Feature TensorParallelFeature() {
  return {.name = kTensorSize,
          .level = 0,
          .check = CheckTensorParallel,
          .patches = TensorParallelPatches};
}

Feature ContextParallelFeature() {
  return {.name = "context-parallel-size", .level = 0, .patches = ContextParallelPatches};
}

Feature PipelineFeature() {
  return {.name = kPipelineSize, .level = 0, .check = CheckPipeline, .patches = PipelinePatches};
}

}  // namespace ballast::features
