#include <array>
#include <latch>
#include <numeric>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "layout/state_layout.h"
#include "tests/support/engine/ranks.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/gradient_reducer.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/transport/peer_errors.h"
#include "worker/trainer/distributed/weight_gatherer.h"

namespace ballast::distributed {
namespace {

// Lays out `count` dense buckets of one tensor each, sharded over two ranks.
layout::StateLayout OneTensorBuckets(int count, int rank) {
  layout::StateLayout layout;
  for (int i = 0; i < count; ++i) {
    const int64_t begin = int64_t{i} * 256;
    const layout::Range shard{begin + rank * 128, begin + rank * 128 + 128};
    layout.tensors.push_back({.range = {begin, begin + 256}, .segment = i, .bucket = i});
    layout.segments.push_back(
        {.range = {begin, begin + 256}, .shard = shard, .owned = shard, .bucket = i});
    layout.buckets.push_back({.segments = {i}, .ranks = 2, .range = {begin, begin + 256}});
    layout.elements += 256;
  }
  return layout;
}

// Returns once the tasks pushed so far have run.
void DrainCommStream(Communicator& communicator) {
  communicator.comm_stream().Push([] {}).Wait();
}

TEST(ProcessGroupTest, CollectivesHaveTheirClosedForms) {
  for (const int world : {1, 2, 4, 7}) {
    RunRanks(world, world, [world](Communicator& communicator) {
      const ProcessGroup& group = communicator.expert_parallel();
      const int rank = group.index();
      const int triangle = world * (world + 1) / 2;
      const at::Tensor ramp = at::arange(world * 100, at::kFloat);
      const at::Tensor values = ramp * (rank + 1);
      const std::vector<at::Tensor> segments = values.split_with_sizes({world * 3, world * 97});
      group.ReduceScatter(segments, at::empty({45}, at::kFloat));  // This needs several chunks.
      group.AllGather(segments);
      EXPECT_TRUE(values.equal(ramp * triangle));

      std::vector<int64_t> told(world);
      std::iota(told.begin(), told.end(), 10 * rank);
      EXPECT_EQ(group.AllToAllValues(told).back(), 10 * (world - 1) + rank);
      EXPECT_EQ(group.AllGatherValues<int>({rank * rank}).back(), (world - 1) * (world - 1));
    });
  }
}

TEST(TreeGroupTest, CollectivesHaveTheirClosedForms) {
  for (const int world : {1, 2, 3, 4, 7, 12}) {
    RunRanks(world, 1, [world](Communicator& communicator) {
      const TreeGroup& group = communicator.world();
      const int rank = group.index();
      std::vector<int64_t> counts = {rank + 1, int64_t{1} << 55};
      group.AllReduce(counts);
      EXPECT_THAT(counts, testing::ElementsAre(world * (world + 1) / 2, int64_t{world} << 55));
      std::vector<int> all(2 * static_cast<size_t>(world));
      std::iota(all.begin(), all.end(), 0);
      EXPECT_EQ(group.AllGatherValues<int>({2 * rank, 2 * rank + 1}), all);
      const std::string joined =
          group.Reduce(std::string(rank % 3, static_cast<char>('a' + rank)),
                       [](std::string& lower, const std::string& higher) { lower += higher; });
      EXPECT_THAT("bcceffhiikll", testing::StartsWith(group.Broadcast(joined)));
      EXPECT_EQ(std::ssize(group.Broadcast(joined)), world / 3 * 3 + world % 3 / 2);
    });
  }
}

TEST(ProcessGroupTest, ReduceScatterSumsInRankOrder) {
  RunRanks(4, 4, [](Communicator& communicator) {
    // In fp32, ((2^24 + 1) + 1) - 2^24 is 0; most other orders give 1 or 2.
    const std::array terms = {0x1p24F, 1.0F, 1.0F, -0x1p24F};
    const int rank = communicator.grid().rank;
    const at::Tensor values = at::full({4}, terms[rank]);
    communicator.expert_parallel().ReduceScatter({values}, at::empty({3}, at::kFloat));
    EXPECT_EQ(values[rank].item<float>(), 0);
  });
}

// In bf16, 256 + 1 is 256.
TEST(ProcessGroupTest, ADeviceSumsBf16InFp32) {
  RunRanks(
      {.world = 3, .expert_parallel = 3},
      [](Communicator& communicator) {
        const int rank = communicator.grid().rank;
        const at::Tensor values = at::full({3}, rank == 0 ? 256 : 1,
                                           at::dtype(at::kBFloat16).device(communicator.device()));
        communicator.expert_parallel().ReduceScatter({values}, at::empty({2}, values.options()));
        EXPECT_EQ(values[rank].item<float>(), 258);
      },
      /*on_device=*/true);
}

TEST(PeerErrorsTest, ARanksOwnFaultIsNotBlamedOnAPeer) {
  const auto throwing = [](const char* text) {
    return [text] { C10_THROW_ERROR(DistBackendError, text); };
  };
  EXPECT_THROW(
      WithPeerErrors(throwing("ncclRemoteError: A call failed possibly due to a network error")),
      PeerError);
  EXPECT_THROW(WithPeerErrors(throwing("ncclInvalidUsage: Duplicate GPU detected")), c10::Error);
  EXPECT_THROW(WithPeerErrors(throwing("ncclUnhandledCudaError: Call to CUDA function failed.")),
               c10::Error);
  EXPECT_THROW(WithPeerErrors([] { C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory"); }),
               c10::OutOfMemoryError);
}

TEST(WeightGathererTest, LearningTheOrderOfUseLeavesNoGatherOutOfOrder) {
  for (const bool learn : {false, true}) {
    RunRanks(2, 1, [learn](Communicator& communicator) {
      const int rank = communicator.grid().rank;
      const layout::StateLayout layout = OneTensorBuckets(5, rank);
      const base::FlatBuffer buffer(layout, &layout::Bucket::weights, at::kFloat);
      const at::Tensor weights = buffer.View(0, {0, layout.elements}).view({5, 2, 128});
      BucketGathers gathers(communicator);
      WeightGatherer gatherer(buffer, gathers, {.overlap = true, .learn_order = learn});
      for (int step = 0; step < 3; ++step) {
        // Bucket 4 is never used, which must not keep the order from being learnt.
        for (const int bucket : {0, 2, 1, 3}) {
          gatherer.WaitForBucket(bucket);
          EXPECT_TRUE((weights[bucket] == step).all().item<bool>());
        }
        gatherer.Finish();
        EXPECT_EQ(gathers.TakeStats().out_of_order, step == 0 || learn ? 0 : 1);
        weights.select(1, rank).fill_(step + 1);
        gatherer.Invalidate();
      }
    });
  }
}

TEST(WeightGathererTest, PrefetchesTheNextBucket) {
  RunRanks(2, 1, [](Communicator& communicator) {
    const int rank = communicator.grid().rank;
    const layout::StateLayout layout = OneTensorBuckets(3, rank);
    const base::FlatBuffer buffer(layout, &layout::Bucket::weights, at::kFloat);
    const at::Tensor weights = buffer.View(0, {0, layout.elements}).view({3, 2, 128});
    BucketGathers gathers(communicator);
    WeightGatherer gatherer(buffer, gathers, {.overlap = true});
    weights.select(1, rank).fill_(1);
    gatherer.Invalidate();
    gatherer.WaitForBucket(0);
    DrainCommStream(communicator);
    EXPECT_EQ(weights[1].sum().item<float>(), 256);
    EXPECT_EQ(weights[2].sum().item<float>(), 128);
  });
}

TEST(GradientReducerTest, ABucketsReductionOverlapsWithTheCaller) {
  RunRanks(2, 1, [](Communicator& communicator) {
    const int rank = communicator.grid().rank;
    const layout::StateLayout layout = OneTensorBuckets(2, rank);
    base::FlatBuffer buffer(layout, &layout::Bucket::gradients, at::kFloat);
    const at::Tensor gradients =
        buffer.View(0, {0, layout.elements}).view({2, 2, 128}).fill_(rank + 1);
    GradientReducer reducer(buffer, communicator, {.overlap = true});
    const auto local_shard = [&](int bucket) { return gradients[bucket][rank][0].item<float>(); };

    reducer.TensorDone(1);  // This is not the last micro-batch, so nothing starts.
    std::latch go(1);
    communicator.comm_stream().Push([&go] { go.wait(); });
    reducer.set_last_micro_batch(true);
    reducer.TensorDone(1);  // It returns although the communication stream is blocked.
    EXPECT_EQ(local_shard(1), rank + 1);
    go.count_down();
    DrainCommStream(communicator);
    EXPECT_EQ(local_shard(1), 3);
    EXPECT_EQ(local_shard(0), rank + 1);
    reducer.Finish();
    EXPECT_EQ(local_shard(0), 3);
    EXPECT_EQ(local_shard(1), 3);
  });
}

}  // namespace
}  // namespace ballast::distributed
