#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "features/rules/rules.h"

namespace ballast::features {
namespace {

constexpr int64_t kMaxMicroBatchTokens = int64_t{1} << 26;

// 0 if the ranks do not divide.
int64_t DataRanks(const Job& job) {
  const int64_t model_ranks =
      int64_t{job.args().tensor_model_parallel_size()} * job.args().pipeline_model_parallel_size();
  return job.spec().world_size() % model_ranks == 0 ? job.spec().world_size() / model_ranks : 0;
}

void CheckSizes(int64_t data_ranks, Job& job) {
  v1::Args& args = job.mutable_args();
  const int64_t tokens = int64_t{args.micro_batch_size()} * args.seq_length();
  if (tokens > kMaxMicroBatchTokens) {
    job.Error({"micro-batch-size", "seq-length"},
              absl::StrFormat("A micro-batch has %d tokens, and the limit is %d. Lower "
                              "--micro-batch-size or --seq-length.",
                              tokens, kMaxMicroBatchTokens));
  }
  if (data_ranks == 0 || !job.Usable({"micro-batch-size", "world-size"})) return;

  const int64_t round = args.micro_batch_size() * data_ranks;
  if (!std::in_range<int32_t>(round)) {
    job.Error({"micro-batch-size", "world-size"},
              "The ranks' micro-batches add up to more than 2^31 samples. Lower "
              "--micro-batch-size.");
    return;
  }
  if (!args.has_global_batch_size()) args.set_global_batch_size(static_cast<int32_t>(round));
}

void CheckOverlap(int64_t data_ranks, Job& job) {
  job.Requires("overlap-param-gather", "use-distributed-optimizer",
               "only a sharded optimizer gathers weights");
  job.Requires("overlap-param-gather", "overlap-grad-reduce", "that is what cuts the buckets");
  v1::Args& args = job.mutable_args();
  job.WarnIfIdle({"ddp-bucket-size"}, args.overlap_grad_reduce(), "overlap-grad-reduce");
  job.WarnIfIdle({"param-and-grad-buffer-pad"},
                 args.use_distributed_optimizer() || args.param_and_grad_buffer_pad() == 0,
                 "use-distributed-optimizer");
  if (!args.has_ddp_bucket_size()) {
    args.set_ddp_bucket_size(std::max<int64_t>(40, data_ranks) * 1'000'000);
  }
}

}  // namespace

void CheckBatches(Job& job) {
  const int64_t data_ranks = DataRanks(job);
  CheckSizes(data_ranks, job);
  CheckOverlap(data_ranks, job);
}

}  // namespace ballast::features
