#include "worker/agent/stall_detector.h"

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

// The second at which the rank is declared hung, or 0 if it never is. The progress timeout is 4 s,
// and the storage timeout is one minute.
int SecondsUntilKilled(Behaviour rank, v1::RankExit::Cause expected = v1::RankExit::CAUSE_CRASHED) {
  v1::Assignment assignment;
  assignment.set_progress_timeout(4);
  assignment.mutable_plan()->mutable_args()->set_distributed_timeout_minutes(1);
  assignment.set_device(rank.uses_nccl ? "cuda" : "cpu");
  assignment.mutable_plan()->set_world_size(2);
  StallDetector detector(assignment);
  RankStatus status{.phase = rank.phase, .waiting = rank.waits ? 1 : 0};
  for (int second = 1; second < 200; ++second) {
    status.progress += rank.progresses ? 1 : 0;
    status.pulse += rank.runs ? 1 : 0;
    if (const auto verdict = detector.Check(status, 1)) {
      EXPECT_EQ(verdict->cause(), expected);
      return second;
    }
  }
  return 0;
}

TEST(StallDetectorTest, AHungRankIsReportedBeforeThoseThatWaitForIt) {
  EXPECT_EQ(SecondsUntilKilled({.progresses = true}), 0);
  EXPECT_EQ(SecondsUntilKilled({}), 5);
  EXPECT_EQ(SecondsUntilKilled({.runs = false, .waits = true}), 5);
  EXPECT_EQ(SecondsUntilKilled({.waits = true}, v1::RankExit::CAUSE_PEER_LOST), 8);
}

TEST(StallDetectorTest, UnderNcclOnlyAFrozenRankIsKnownToBeTheCulprit) {
  EXPECT_EQ(SecondsUntilKilled({.runs = false, .uses_nccl = true}), 5);
  EXPECT_EQ(SecondsUntilKilled({.uses_nccl = true}), 8);
}

TEST(StallDetectorTest, StorageAndStartUpHaveLongerButAFrozenProcessDoesNot) {
  EXPECT_EQ(SecondsUntilKilled({.phase = Phase::kCheckpoint}), 61);
  EXPECT_EQ(SecondsUntilKilled({.phase = Phase::kCheckpoint, .runs = false}), 5);
  EXPECT_EQ(SecondsUntilKilled({.phase = Phase::kStartUp, .runs = false}), 21);
}

}  // namespace
}  // namespace ballast::agent
