#include "server/page/history.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace ballast::server::page {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

v1::Event Step(int64_t iteration, double loss, int ranks = 2) {
  v1::Event event;
  event.set_cursor(iteration);
  v1::StepEvent& step = *event.mutable_step();
  step.set_iteration(iteration);
  step.set_lm_loss(loss);
  step.set_tokens(10);
  step.set_skipped(!std::isfinite(loss));
  for (int rank = 0; rank < ranks; ++rank) step.add_rank_tokens(rank + 1);
  return event;
}

v1::Event Eval(int64_t iteration, const char* split = "validation") {
  v1::Event event;
  event.mutable_eval()->set_iteration(iteration);
  event.mutable_eval()->set_split(split);
  return event;
}

v1::Event PlacementUpdate(int64_t iteration, int experts_moved) {
  v1::Event event;
  event.mutable_placement()->set_iteration(iteration);
  event.mutable_placement()->set_experts_moved(experts_moved);
  return event;
}

template <typename Value>
std::vector<int64_t> Iterations(const Series<Value>& series) {
  std::vector<int64_t> iterations;
  iterations.reserve(series.points().size());
  for (const auto& point : series.points()) iterations.push_back(point.last);
  return iterations;
}

TEST(HistoryTest, AShortJobKeepsEachEventButIdlePlans) {
  History history;
  for (const v1::Event& event : {Step(1, 5), PlacementUpdate(1, 0), Step(2, 4),
                                 PlacementUpdate(2, 3), Eval(2), Eval(2, "test"), Step(3, 3)}) {
    history.Add(event);
  }
  EXPECT_THAT(Iterations(history.steps()), ElementsAre(1, 2, 3));
  EXPECT_THAT(Iterations(history.migrations()), ElementsAre(2));
  EXPECT_THAT(Iterations(history.validation_loss()), ElementsAre(2));
  EXPECT_THAT(Iterations(history.test_loss()), ElementsAre(2));
  EXPECT_EQ(history.cursor(), 3);
  EXPECT_TRUE(std::isnan(history.steps().points()[0].value.imbalance.mean()));  // Not reported.
}

TEST(HistoryTest, ALongJobIsBoundedAndKeepsItsMeansExtremesAndTotals) {
  constexpr int64_t kSteps = 100'003;
  History history;
  for (int64_t iteration = 1; iteration <= kSteps; ++iteration) {
    history.Add(Step(iteration, iteration));
    if (iteration % 10 == 0) history.Add(PlacementUpdate(iteration, 2));
  }
  EXPECT_LE(history.steps().points().size(), History::kMaxPoints);
  EXPECT_GT(history.steps().points().size(), History::kMaxPoints / 2);
  int64_t covered = 0;
  for (const auto& [first, last, steps] : history.steps().points()) {
    EXPECT_EQ(first, covered + 1);
    EXPECT_EQ(steps.loss.mean(), (first + last) / 2.0);
    EXPECT_EQ(steps.loss.low(), first);
    EXPECT_EQ(steps.loss.high(), last);
    EXPECT_EQ(steps.tokens, 10 * (last - first + 1));
    covered = last;
  }
  EXPECT_EQ(covered, kSteps);

  EXPECT_LE(history.migrations().points().size(), History::kMaxPoints);
  int64_t moved = 0;
  for (const auto& point : history.migrations().points()) moved += point.value.experts_moved;
  EXPECT_EQ(moved, 2 * (kSteps / 10));
}

TEST(HistoryTest, ManyRanksGetFewerPoints) {
  History history;
  for (int iteration = 1; iteration <= 512; ++iteration) history.Add(Step(iteration, 1, 256));
  ASSERT_EQ(history.rank_tokens().points().size(), History::kMaxRankValues / 256);
  const RankTokens& tokens = history.rank_tokens().points().back().value;
  EXPECT_EQ(tokens.steps, 8);
  EXPECT_EQ(tokens.sums[255], 8 * 256);

  history.Add(Step(513, 1, 256));
  history.Add(Step(514, 1, 3));
  EXPECT_THAT(history.rank_tokens().points().back().value.sums, ElementsAre(1, 2, 3));
}

TEST(HistoryTest, ALaterAttemptSupersedesFromWhereItStarts) {
  History history;
  for (int iteration = 1; iteration <= 4; ++iteration) {
    for (const v1::Event& event :
         {Step(iteration, 9), PlacementUpdate(iteration, 1), Eval(iteration)}) {
      history.Add(event);
    }
  }
  v1::Event summary;
  summary.mutable_summary();
  history.Add(summary);
  EXPECT_TRUE(history.summary());

  history.Add(Step(3, 7));
  EXPECT_THAT(Iterations(history.steps()), ElementsAre(1, 2, 3));
  EXPECT_EQ(history.steps().points().back().value.loss.mean(), 7);
  EXPECT_THAT(Iterations(history.rank_tokens()), ElementsAre(1, 2, 3));
  EXPECT_THAT(Iterations(history.migrations()), ElementsAre(1, 2));
  EXPECT_THAT(Iterations(history.validation_loss()), ElementsAre(1, 2));
  EXPECT_FALSE(history.summary());
}

TEST(HistoryTest, ARestartInsideAPointDropsItAndOneFromTheStartRestoresDetail) {
  History history;
  for (int iteration = 1001; iteration <= 3000; ++iteration) history.Add(Step(iteration, 9));
  history.Add(Step(1007, 7));
  EXPECT_THAT(Iterations(history.steps()), ElementsAre(1004, 1007));
  EXPECT_EQ(history.steps().points().back().value.loss.high(), 7);

  history.Add(Step(1, 5, 0));
  history.Add(Step(2, 5, 0));
  EXPECT_THAT(Iterations(history.steps()), ElementsAre(1, 2));
  EXPECT_THAT(Iterations(history.rank_tokens()), IsEmpty());
}

TEST(HistoryTest, LossesThatAreNotFiniteAreCountedAndLeftOut) {
  History history;
  for (int iteration = 1; iteration <= 1024; ++iteration) {
    history.Add(Step(iteration, iteration <= 2 ? NAN : iteration == 3 ? INFINITY : 2));
  }
  const StepStats& none = history.steps().points()[0].value;
  EXPECT_TRUE(std::isnan(none.loss.mean()));
  EXPECT_EQ(none.skipped, 2);
  const StepStats& half = history.steps().points()[1].value;
  EXPECT_EQ(half.loss.mean(), 2);
  EXPECT_EQ(half.loss.high(), 2);
  EXPECT_EQ(half.skipped, 1);
}

}  // namespace
}  // namespace ballast::server::page
