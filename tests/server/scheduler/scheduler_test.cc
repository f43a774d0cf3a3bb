#include "server/scheduler/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "server/coordinator/attempt.h"

namespace ballast::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string Missing(const Demand& demand, std::span<const Offer> offers) {
  return MissingRoom(demand, Room(offers, &Offer::all), Room(offers, &Offer::free));
}

TEST(SchedulerTest, AGangGetsAllItsSlotsOnFewWorkersOrNone) {
  const std::vector<Offer> offers = {{{4}, {4}}, {{2}, {2}}, {{4}, {1}}, {{1}, {0}}};
  EXPECT_THAT(PlaceGang({1}, offers), ElementsAre(2));
  EXPECT_THAT(PlaceGang({3}, offers), ElementsAre(0, 0, 0));
  EXPECT_THAT(PlaceGang({5}, offers), ElementsAre(0, 0, 0, 0, 2));
  EXPECT_THAT(PlaceGang({7}, offers), ElementsAre(0, 0, 0, 0, 1, 1, 2));
  EXPECT_THAT(PlaceGang({8}, offers), IsEmpty());
  EXPECT_EQ(Missing({7}, offers), "");
  EXPECT_THAT(Missing({8}, offers), HasSubstr("other jobs leave 7"));
  EXPECT_THAT(Missing({12}, offers), HasSubstr("Lacks 1 slot"));
}

TEST(SchedulerTest, TensorGroupsStayOnOneWorkerAndThenExpertGroups) {
  const auto place = [](const Demand& demand, const std::vector<int>& slots) {
    std::vector<Offer> offers;
    offers.reserve(slots.size());
    for (const int free : slots) offers.push_back({{free}, {free}});
    return PlaceGang(demand, offers);
  };
  EXPECT_THAT(place({4}, {3, 2}), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(place({4, 0, 2, 1}, {3, 2}), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(place({4, 0, 1, 2}, {3, 2}), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(place({8, 0, 2, 4}, {7, 4}), ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  // One expert group must be cut, but no tensor group.
  EXPECT_THAT(place({8, 0, 2, 4}, {7, 3}), ElementsAre(0, 0, 0, 0, 1, 1, 0, 0));
  // Three ranks to a tensor group come before two to an expert group.
  EXPECT_THAT(place({6, 0, 3, 2}, {4, 3}), ElementsAre(0, 0, 0, 1, 1, 1));
  // A group is cut rather than left waiting.
  EXPECT_THAT(place({4, 0, 2, 1}, {3, 1}), ElementsAre(0, 0, 1, 0));
}

TEST(SchedulerTest, AWorkersRanksShareItsMemory) {
  const std::vector<Offer> offers = {{{4, 100}, {4, 100}}, {{2, 90}, {1, 40}}};
  EXPECT_THAT(PlaceGang({3, 40}, offers), ElementsAre(0, 0, 1));
  EXPECT_THAT(PlaceGang({3, 41}, offers), IsEmpty());
  EXPECT_THAT(Missing({3, 41}, offers), HasSubstr("Waits for memory"));
  const Room idle(offers, &Offer::all);
  EXPECT_EQ(idle.MostBytesPerRank(1), 100);
  EXPECT_EQ(idle.MostBytesPerRank(3), 50);
  EXPECT_EQ(idle.MostBytesPerRank(6), 25);
  EXPECT_EQ(idle.MostBytesPerRank(7), 0);
}

TEST(SchedulerTest, ARoomHoldsExactlyTheGangsThatCanBePlaced) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Offer> offers(up_to(5));
    for (Offer& offer : offers) offer = {{}, {up_to(4), up_to(40)}, up_to(1) * up_to(20)};
    const Rooms rooms(offers, &Offer::free);
    for (int question = 0; question < 20; ++question) {
      const Demand demand{1 + up_to(11), up_to(20), 1, 1,
                          up_to(1) == 0 ? Device::kCpu : Device::kCuda};
      ASSERT_EQ(rooms.For(demand).Holds(demand), !PlaceGang(demand, offers).empty()) << trial;
    }
  }
}

TEST(SchedulerTest, EachRankOfACudaJobHasAWholeGpuAndNoneOfItsHost) {
  const std::vector<Offer> offers = {
      {{8, 900}, {8, 900}}, {{2, 1}, {2, 1}, 40}, {{2, 1}, {1, 1}, 80}};
  const auto cuda = [](int ranks, int64_t bytes) {
    return Demand{ranks, bytes, 1, 1, Device::kCuda};
  };
  EXPECT_THAT(PlaceGang(cuda(2, 40), offers), ElementsAre(1, 1));
  EXPECT_THAT(PlaceGang(cuda(3, 0), offers), ElementsAre(1, 1, 2));
  EXPECT_THAT(PlaceGang(cuda(1, 41), offers), ElementsAre(2));
  EXPECT_THAT(PlaceGang(cuda(2, 41), offers), IsEmpty());
  const Rooms idle(offers, &Offer::all);
  const Rooms free(offers, &Offer::free);
  EXPECT_EQ(idle.gpus.MostBytesPerRank(2), 80);
  EXPECT_EQ(idle.gpus.MostBytesPerRank(3), 40);
  EXPECT_THAT(MissingRoom(cuda(2, 41), idle.gpus, free.gpus), HasSubstr("larger GPUs"));
  EXPECT_THAT(MissingRoom(cuda(4, 1), idle.gpus, free.gpus), HasSubstr("other jobs leave 3"));
  EXPECT_THAT(MissingRoom(cuda(5, 1), idle.gpus, free.gpus), HasSubstr("Lacks 1 GPU"));
  // It is the idle room that decides: two ranks of 80 wait for the busy GPU.
  EXPECT_EQ(Settle({2, 80, 1, 1, Device::kEither}, idle).device, Device::kCuda);
  EXPECT_EQ(Settle({3, 80, 1, 1, Device::kEither}, idle).device, Device::kCpu);
  EXPECT_EQ(Settle({5, 1, 1, 1, Device::kEither}, idle).device, Device::kCpu);
}

TEST(SchedulerTest, ACpuJobTakesAsFewSlotsOfGpuWorkersAsItsGroupsAllow) {
  const std::vector<Offer> offers = {{{8}, {8}, 40}, {{1}, {1}}, {{3}, {3}}};
  EXPECT_THAT(PlaceGang({4}, offers), ElementsAre(2, 2, 2, 1));
  EXPECT_THAT(PlaceGang({6}, offers), ElementsAre(2, 2, 2, 1, 0, 0));
  EXPECT_THAT(PlaceGang({6, 0, 2, 1}, offers), ElementsAre(2, 2, 0, 0, 0, 0));
}

TEST(SchedulerTest, PriorityComesBeforeAge) {
  EXPECT_TRUE((QueuePlace{1, 9} < QueuePlace{0, 1}));
  EXPECT_TRUE((QueuePlace{-1, 1} < QueuePlace{-1, 2}));
}

TEST(AttemptTest, TheFirstCauseDecidesNotThePeersThatLostIt) {
  using Exit = v1::RankExit;
  const struct {
    std::vector<Exit::Cause> causes;
    int attempt;
    bool cancelled;
    v1::JobState state;
    const char* reason;
  } cases[] = {
      {{Exit::CAUSE_FINISHED, Exit::CAUSE_FINISHED}, 1, true, v1::JOB_STATE_SUCCEEDED, ""},
      {{Exit::CAUSE_STOPPED, Exit::CAUSE_PEER_LOST}, 1, true, v1::JOB_STATE_CANCELLED, "Cancelled"},
      {{Exit::CAUSE_PEER_LOST, Exit::CAUSE_FATAL}, 1, false, v1::JOB_STATE_FAILED, "Rank 1 failed"},
      {{Exit::CAUSE_PEER_LOST, Exit::CAUSE_CRASHED},
       2,
       false,
       v1::JOB_STATE_QUEUED,
       "Rank 1 failed"},
      {{Exit::CAUSE_CRASHED, Exit::CAUSE_STOPPED}, 3, false, v1::JOB_STATE_FAILED, "No restart"},
      {{Exit::CAUSE_CRASHED, Exit::CAUSE_DRAINED},
       3,
       false,
       v1::JOB_STATE_QUEUED,
       "without spending"},
      {{Exit::CAUSE_DRAINED, Exit::CAUSE_FATAL}, 1, false, v1::JOB_STATE_FAILED, "Rank 1 failed"},
  };
  for (const auto& c : cases) {
    v1::JobRecord job;
    job.set_max_restarts(2);
    job.set_cancel_requested(c.cancelled);
    job.mutable_job()->set_restarts(c.attempt - 1);
    v1::AttemptRecord attempt;
    for (const Exit::Cause cause : c.causes) attempt.add_ranks()->mutable_exit()->set_cause(cause);
    const Outcome outcome = OutcomeOf(job, attempt);
    EXPECT_EQ(outcome.state, c.state) << c.reason;
    EXPECT_THAT(outcome.reason, HasSubstr(c.reason));
  }
}

TEST(AttemptTest, TheBackOffDoublesUpToItsLimit) {
  EXPECT_EQ(BackOff(0), absl::ZeroDuration());
  EXPECT_EQ(BackOff(1), absl::Milliseconds(500));
  EXPECT_EQ(BackOff(4), absl::Seconds(4));
  EXPECT_EQ(BackOff(1000), absl::Seconds(30));
}

}  // namespace
}  // namespace ballast::server
