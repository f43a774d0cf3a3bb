#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/scheduler/gang.h"
#include "server/scheduler/reasons.h"

namespace ballast::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string WhyItWaits(const ResourceRequest& request, std::span<const NodeResources> nodes) {
  return ExplainInsufficientCapacity(request, Capacity(nodes, &NodeResources::total),
                                     Capacity(nodes, &NodeResources::free));
}

Device DeviceFor(const ResourceRequest& request, const ClusterCapacity& total) {
  return ChooseDevice({&request, 1}, total);
}

TEST(GangTest, AGangGetsAllItsSlotsOnFewWorkersOrNone) {
  const std::vector<NodeResources> nodes = {{{4}, {4}}, {{2}, {2}}, {{4}, {1}}, {{1}, {0}}};
  EXPECT_THAT(PlaceGang({1}, nodes), ElementsAre(2));
  EXPECT_THAT(PlaceGang({3}, nodes), ElementsAre(0, 0, 0));
  EXPECT_THAT(PlaceGang({5}, nodes), ElementsAre(0, 0, 0, 0, 2));
  EXPECT_THAT(PlaceGang({7}, nodes), ElementsAre(0, 0, 0, 0, 1, 1, 2));
  EXPECT_THAT(PlaceGang({8}, nodes), IsEmpty());
  EXPECT_EQ(WhyItWaits({7}, nodes), "");
  EXPECT_THAT(WhyItWaits({8}, nodes), HasSubstr("other jobs leave 7"));
  EXPECT_THAT(WhyItWaits({12}, nodes), HasSubstr("Lacks 1 slot"));
}

TEST(GangTest, TensorGroupsStayOnOneWorkerAndThenExpertGroups) {
  const auto place = [](const ResourceRequest& request, const std::vector<int>& slots) {
    std::vector<NodeResources> nodes;
    nodes.reserve(slots.size());
    for (const int free : slots) nodes.push_back({{free}, {free}});
    return PlaceGang(request, nodes);
  };
  EXPECT_THAT(place({4}, {3, 2}), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(place({4, 0, 2, 1}, {3, 2}), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(place({4, 0, 1, 2}, {3, 2}), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(place({8, 0, 2, 4}, {7, 4}), ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  // One expert-parallel group must be split across workers, but no tensor-parallel group.
  EXPECT_THAT(place({8, 0, 2, 4}, {7, 3}), ElementsAre(0, 0, 0, 0, 1, 1, 0, 0));
  // Tensor-parallel groups of three take precedence over expert-parallel groups of two.
  EXPECT_THAT(place({6, 0, 3, 2}, {4, 3}), ElementsAre(0, 0, 0, 1, 1, 1));
  EXPECT_THAT(place({.ranks = 8, .tensor_parallel = 2, .context_parallel = 2}, {6, 4}),
              ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  // A group is split across workers rather than left waiting.
  EXPECT_THAT(place({4, 0, 2, 1}, {3, 1}), ElementsAre(0, 0, 1, 0));
}

TEST(GangTest, AWorkersRanksShareItsMemory) {
  const std::vector<NodeResources> nodes = {{{4, 100}, {4, 100}}, {{2, 90}, {1, 40}}};
  EXPECT_THAT(PlaceGang({3, 40}, nodes), ElementsAre(0, 0, 1));
  EXPECT_THAT(PlaceGang({3, 41}, nodes), IsEmpty());
  EXPECT_THAT(WhyItWaits({3, 41}, nodes), HasSubstr("Waits for memory"));
  const Capacity total(nodes, &NodeResources::total);
  EXPECT_EQ(total.MaxBytesPerRank(1), 100);
  EXPECT_EQ(total.MaxBytesPerRank(3), 50);
  EXPECT_EQ(total.MaxBytesPerRank(6), 25);
  EXPECT_EQ(total.MaxBytesPerRank(7), 0);
}

TEST(GangTest, ACapacityFitsExactlyTheGangsThatCanBePlaced) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<NodeResources> nodes(up_to(5));
    for (NodeResources& node : nodes) node = {{}, {up_to(4), up_to(40)}, up_to(1) * up_to(20)};
    const ClusterCapacity capacity(nodes, &NodeResources::free);
    for (int question = 0; question < 20; ++question) {
      const ResourceRequest request{1 + up_to(11), up_to(20), 1, 1,
                                    up_to(1) == 0 ? Device::kCpu : Device::kCuda};
      ASSERT_EQ(capacity.For(request).CanFit(request), !PlaceGang(request, nodes).empty()) << trial;
    }
  }
}

TEST(GangTest, EachRankOfACudaJobHasAWholeGpuAndNoneOfItsHost) {
  const std::vector<NodeResources> nodes = {
      {{8, 900}, {8, 900}}, {{2, 1}, {2, 1}, 40}, {{2, 1}, {1, 1}, 80}};
  const auto cuda = [](int ranks, int64_t bytes) {
    return ResourceRequest{ranks, bytes, 1, 1, Device::kCuda};
  };
  EXPECT_THAT(PlaceGang(cuda(2, 40), nodes), ElementsAre(1, 1));
  EXPECT_THAT(PlaceGang(cuda(3, 0), nodes), ElementsAre(1, 1, 2));
  EXPECT_THAT(PlaceGang(cuda(1, 41), nodes), ElementsAre(2));
  EXPECT_THAT(PlaceGang(cuda(2, 41), nodes), IsEmpty());
  const ClusterCapacity total(nodes, &NodeResources::total);
  const ClusterCapacity free(nodes, &NodeResources::free);
  EXPECT_EQ(total.gpus.MaxBytesPerRank(2), 80);
  EXPECT_EQ(total.gpus.MaxBytesPerRank(3), 40);
  EXPECT_THAT(ExplainInsufficientCapacity(cuda(2, 41), total.gpus, free.gpus),
              HasSubstr("larger GPUs"));
  EXPECT_THAT(ExplainInsufficientCapacity(cuda(4, 1), total.gpus, free.gpus),
              HasSubstr("other jobs leave 3"));
  EXPECT_THAT(ExplainInsufficientCapacity(cuda(5, 1), total.gpus, free.gpus),
              HasSubstr("Lacks 1 GPU"));
  // The total capacity decides, not the free one: two ranks of 80 bytes wait for the busy GPU.
  EXPECT_EQ(DeviceFor({2, 80, 1, 1, Device::kAny}, total), Device::kCuda);
  EXPECT_EQ(DeviceFor({3, 80, 1, 1, Device::kAny}, total), Device::kCpu);
  EXPECT_EQ(DeviceFor({5, 1, 1, 1, Device::kAny}, total), Device::kCpu);
}

TEST(GangTest, ACpuJobTakesAsFewSlotsOfGpuWorkersAsItsGroupsAllow) {
  const std::vector<NodeResources> nodes = {{{8}, {8}, 40}, {{1}, {1}}, {{3}, {3}}};
  EXPECT_THAT(PlaceGang({4}, nodes), ElementsAre(2, 2, 2, 1));
  EXPECT_THAT(PlaceGang({6}, nodes), ElementsAre(2, 2, 2, 1, 0, 0));
  EXPECT_THAT(PlaceGang({6, 0, 2, 1}, nodes), ElementsAre(2, 2, 0, 0, 0, 0));
}

TEST(GangTest, ARankOnAGpuNeedsItsOwnEstimateAndHostMemory) {
  const std::vector<NodeResources> nodes = {{.total = {4, 100}, .free = {4, 50}, .gpu_bytes = 80}};
  const ClusterCapacity total(nodes, &NodeResources::total);
  const ClusterCapacity free(nodes, &NodeResources::free);
  ResourceRequest any{.ranks = 2,
                      .bytes_per_rank = 10,
                      .device = Device::kAny,
                      .gpu_bytes = 81,
                      .host_bytes_beside_gpu = 30};
  EXPECT_EQ(DeviceFor(any, total), Device::kCpu);
  any.gpu_bytes = 80;
  ResourceRequest request = OnDevice(any, DeviceFor(any, total));
  EXPECT_EQ(request.device, Device::kCuda);
  EXPECT_TRUE(PlaceGang(request, nodes).empty());
  EXPECT_THAT(ExplainInsufficientCapacity(request, total.gpus, free.gpus),
              testing::HasSubstr("Waits for host memory"));
  request.ranks = any.ranks = 4;
  EXPECT_THAT(ExplainInsufficientCapacity(request, total.gpus, free.gpus),
              testing::HasSubstr("Lacks host memory"));
  EXPECT_EQ(DeviceFor(any, total), Device::kCpu);
  request.ranks = 1;
  EXPECT_THAT(PlaceGang(request, nodes), testing::ElementsAre(0));
}

}  // namespace
}  // namespace ballast::server
