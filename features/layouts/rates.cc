#include "features/layouts/rates.h"

#include <algorithm>

namespace ballast::features::layouts {

namespace {

// Those within one machine are fitted to two-rank jobs with AVX2, as docs/planning.md says. With
// bf16 instructions, matmuls get the same share of their peak rate.
v1::RateSettings CpuRates(int threads, bool multiplies_bf16, bool spans_nodes) {
  v1::RateSettings rates;
  rates.set_tflops((multiplies_bf16 ? 0.28 : 0.08) * threads);
  rates.set_memory_bandwidth(std::min(20 * threads, 60));
  rates.set_intra_node_bandwidth(2);
  rates.set_inter_node_bandwidth(0.3);
  rates.set_link_latency(300);  // It includes the wait for the later of two ranks.
  // A transfer over loopback needs the cores that compute.
  rates.set_comm_overlap(spans_nodes ? 0.5 : 0);
  return rates;
}

// These are not measured. They are a share of the nominal rates of an H100 with NVLink and a
// network link of 400 Gbit/s.
v1::RateSettings GpuRates(bool bf16) {
  v1::RateSettings rates;
  rates.set_tflops(bf16 ? 600 : 50);
  rates.set_memory_bandwidth(2500);
  rates.set_intra_node_bandwidth(300);
  rates.set_inter_node_bandwidth(40);
  rates.set_link_latency(10);
  rates.set_comm_overlap(0.8);
  rates.set_host_bandwidth(25);
  return rates;
}

double ExpertLoadSpread(const JobConfig& job) {
  const ModelConfig& model = job.engine.model;
  if (model.router.round_robin) return 0;
  return model.shape.expert_bias || job.placement.interval > 0 ? 0.1 : 0.3;
}

}  // namespace

v1::RateSettings AssumeRates(const v1::RateSettings& given, const JobConfig& job,
                             const v1::Facts& facts, bool on_gpu) {
  const int ranks_per_node = given.has_ranks_per_node() ? given.ranks_per_node() : 8;
  const bool bf16 = job.engine.model.bf16;
  v1::RateSettings rates =
      on_gpu ? GpuRates(bf16)
             : CpuRates(std::max(1, facts.threads()), bf16 && facts.multiplies_bf16(),
                        job.grid.world > ranks_per_node);
  rates.set_ranks_per_node(ranks_per_node);
  rates.set_layer_overhead(100);
  if (job.engine.model.shape.has_experts()) rates.set_expert_load_spread(ExpertLoadSpread(job));
  rates.MergeFrom(given);
  return rates;
}

}  // namespace ballast::features::layouts
