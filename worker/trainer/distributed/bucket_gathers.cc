#include "worker/trainer/distributed/bucket_gathers.h"

#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {

Work BucketGathers::Start(const base::FlatBuffer& weights, int bucket) {
  const ProcessGroup& group =
      communicator_.replica_group(weights.layout().buckets[bucket].replica_group);
  return communicator_.comm_stream().Push(
      [this, bucket, &group, segments = weights.Segments(bucket)] {
        const tracing::Span span("gather", {"bucket", bucket});
        const base::Moment begin = base::Moment::Now();
        group.AllGather(segments);
        stats_.took.Add(begin);
      });
}

void BucketGathers::Wait(Work& gather, int bucket) {
  if (!gather) return;
  const tracing::Span span("wait for weights", {"bucket", bucket});
  const base::Moment waiting = base::Moment::Now();
  gather.Wait();
  stats_.waited.Add(waiting);
}

}  // namespace ballast::distributed
