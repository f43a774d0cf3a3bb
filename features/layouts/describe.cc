#include "features/layouts/describe.h"

#include <algorithm>
#include <cstdint>

#include "features/layouts/job_config.h"
#include "features/layouts/step_time.h"
#include "features/layouts/weights.h"
#include "features/memory/estimate.h"
#include "plan/read.h"

namespace ballast::features::layouts {

int64_t PeakBytes(const JobConfig& job, const v1::Facts& facts, bool on_gpu) {
  int64_t peak = 0;
  for (int stage = 0; stage < job.grid.stages; ++stage) {
    const FixedMemory fixed = EstimateFixedMemory(job, facts, on_gpu, stage);
    peak = std::max(peak, EstimateStagePeak(job, facts, on_gpu, stage, fixed));
  }
  return peak;
}

v1::RankedLayout DescribeLayout(const v1::Plan& plan, const v1::Facts& facts,
                                const v1::RateSettings& rates, bool on_gpu) {
  const JobConfig job = plan::JobConfigOf(plan);
  const ModelConfig& model = job.engine.model;
  const StepTime time = EstimateStepTime(job, ModelWeights(model.shape), facts, rates, on_gpu);
  const auto chunks = static_cast<int>(job.engine.layout.chunk_layers.size());
  int64_t recomputed = 0;
  for (const layout::Range group : model.recomputed_groups) recomputed += group.size();

  v1::RankedLayout ranked;
  ranked.set_peak_bytes(PeakBytes(job, facts, on_gpu));
  ranked.set_step_seconds(time.total());
  *ranked.mutable_seconds() = time.ToProto();
  ranked.set_tensor_parallel(job.grid.tensor_parallel);
  ranked.set_sequence_parallel(model.sequence_parallel);
  ranked.set_context_parallel(job.grid.context_parallel);
  ranked.set_pipeline_parallel(job.grid.stages);
  ranked.set_virtual_stages(std::max(1, chunks / job.grid.stages));
  ranked.set_expert_parallel(job.grid.expert_parallel);
  ranked.set_data_parallel(job.grid.data_parallel());
  ranked.set_micro_batch_size(plan.args().micro_batch_size());
  ranked.set_global_batch_size(plan.args().global_batch_size());
  ranked.set_zero_stage(static_cast<int>(ShardingOf(job)));
  ranked.set_recomputed_layers(static_cast<int>(recomputed));
  ranked.set_recomputed_activations(static_cast<int>(model.layers_recomputing_activation.size()));
  return ranked;
}

}  // namespace ballast::features::layouts
