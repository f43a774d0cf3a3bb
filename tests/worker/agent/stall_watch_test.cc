#include "worker/agent/stall_watch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace ballast::agent {
namespace {

struct Behaviour {
  Phase phase = Phase::kForward;
  bool progresses = false;
  bool runs = true;
  bool waits = false;
  bool uses_nccl = false;
};

// The second in which the rank is given up, under limits of 4 s and one minute; 0 for never.
int SecondsUntilVerdict(Behaviour rank,
                        v1::RankExit::Cause expected = v1::RankExit::CAUSE_CRASHED) {
  v1::Assignment assignment;
  assignment.set_progress_timeout(4);
  assignment.mutable_plan()->mutable_args()->set_distributed_timeout_minutes(1);
  assignment.set_device(rank.uses_nccl ? "cuda" : "cpu");
  assignment.mutable_plan()->set_world_size(2);
  StallWatch watch(assignment);
  RankStatus status{.phase = rank.phase, .waiting = rank.waits ? 1 : 0};
  for (int second = 1; second < 200; ++second) {
    status.progress += rank.progresses ? 1 : 0;
    status.pulse += rank.runs ? 1 : 0;
    if (const auto verdict = watch.Check(status, 1)) {
      EXPECT_EQ(verdict->cause(), expected);
      return second;
    }
  }
  return 0;
}

TEST(StallWatchTest, TheCulpritIsNamedBeforeThoseWhoWaitForIt) {
  EXPECT_EQ(SecondsUntilVerdict({.progresses = true}), 0);
  EXPECT_EQ(SecondsUntilVerdict({}), 5);
  EXPECT_EQ(SecondsUntilVerdict({.runs = false, .waits = true}), 5);
  EXPECT_EQ(SecondsUntilVerdict({.waits = true}, v1::RankExit::CAUSE_PEER_LOST), 8);
}

TEST(StallWatchTest, UnderNcclOnlyAFrozenRankIsKnownToBeTheCulprit) {
  EXPECT_EQ(SecondsUntilVerdict({.runs = false, .uses_nccl = true}), 5);
  EXPECT_EQ(SecondsUntilVerdict({.uses_nccl = true}), 8);
}

TEST(StallWatchTest, StorageAndStartUpHaveLongerButAFrozenProcessDoesNot) {
  EXPECT_EQ(SecondsUntilVerdict({.phase = Phase::kCheckpoint}), 61);
  EXPECT_EQ(SecondsUntilVerdict({.phase = Phase::kCheckpoint, .runs = false}), 5);
  EXPECT_EQ(SecondsUntilVerdict({.phase = Phase::kStartUp, .runs = false}), 21);
}

}  // namespace
}  // namespace ballast::agent
