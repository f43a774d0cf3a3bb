#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_format.h"
#include "features/rules/rules.h"

namespace ballast::features {
namespace {

constexpr int64_t kMaxMicroBatchTokens = int64_t{1} << 26;

void CheckBatchSizes(int64_t data_parallel, Job& job) {
  v1::Args& args = job.mutable_args();
  const int64_t tokens =
      int64_t{args.micro_batch_size()} * args.seq_length() * (args.stage() == "dpo" ? 2 : 1);
  if (tokens > kMaxMicroBatchTokens) {
    job.Error({"micro-batch-size", "seq-length"},
              absl::StrFormat("A micro-batch has %d tokens, and the limit is %d. Lower "
                              "--micro-batch-size or --seq-length.",
                              tokens, kMaxMicroBatchTokens));
  }
  if (data_parallel == 0 || !job.Usable({"micro-batch-size", "world-size"})) return;

  const int64_t round = args.micro_batch_size() * data_parallel;
  if (!std::in_range<int32_t>(round)) {
    job.Error({"micro-batch-size", "world-size"},
              "The ranks' micro-batches add up to more than 2^31 samples. Lower "
              "--micro-batch-size.");
    return;
  }
  if (!args.has_global_batch_size()) args.set_global_batch_size(static_cast<int32_t>(round));
}

void CheckOverlap(int64_t data_parallel, Job& job) {
  job.Requires("overlap-param-gather", "use-distributed-optimizer",
               "only a sharded optimizer gathers weights");
  job.Requires("overlap-param-gather", "overlap-grad-reduce", "that is what cuts the buckets");
  v1::Args& args = job.mutable_args();
  const bool by_layer = ShardsGradients(args) || args.release_gradients();
  job.WarnIfIdle({"ddp-bucket-size"}, args.overlap_grad_reduce() || by_layer,
                 "overlap-grad-reduce");
  job.WarnIfIdle({"param-and-grad-buffer-pad"},
                 args.use_distributed_optimizer() || args.param_and_grad_buffer_pad() == 0,
                 "use-distributed-optimizer");
  if (!args.has_ddp_bucket_size() && !by_layer) {
    args.set_ddp_bucket_size(std::max<int64_t>(40, data_parallel) * 1'000'000);
  }
}

}  // namespace

void CheckBatches(Job& job) {
  const int64_t data_parallel = job.WholeDataParallelSize();
  CheckBatchSizes(data_parallel, job);
  CheckOverlap(data_parallel, job);
}

}  // namespace ballast::features
