#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include "layout/pipeline.h"
#include "layout/rank_grid.h"

namespace ballast::layout {
namespace {

using ::testing::ElementsAre;

// Writes a schedule as "F0 B0". An operation has as many stars as its chunk's index.
std::string ScheduleText(const PipelineSchedule& schedule) {
  std::string text;
  for (int64_t i = 0; i < schedule.size(); ++i) {
    const PipelineOp operation = schedule[i];
    text += (operation.is_forward ? " F" : " B") + std::to_string(operation.micro_batch) +
            std::string(operation.chunk, '*');
  }
  return text.substr(1);
}

TEST(PipelineScheduleTest, IsMegatrons1F1B) {
  EXPECT_EQ(ScheduleText({1, 0, 1, 2}), "F0 B0 F1 B1");
  EXPECT_EQ(ScheduleText({3, 0, 1, 4}), "F0 F1 F2 B0 F3 B1 B2 B3");
  EXPECT_EQ(ScheduleText({3, 2, 1, 4}), "F0 B0 F1 B1 F2 B2 F3 B3");
  EXPECT_EQ(ScheduleText({4, 0, 1, 2}), "F0 F1 B0 B1");
  EXPECT_EQ(ScheduleText({2, 0, 2, 4}), "F0 F1 F0* F1* F2 B0* F3 B1* F2* B0 F3* B1 B2* B3* B2 B3");
  EXPECT_EQ(ScheduleText({2, 1, 2, 4}), "F0 F1 F0* B0* F1* B1* F2 B0 F3 B1 F2* B2* F3* B3* B2 B3");
}

struct PipelineSimulation {
  int64_t ticks = 0;  // It is -1 if the stages deadlock.
  std::vector<int64_t> peak_in_flight;
};

// A forward pass takes one tick and a backward pass two. Each starts once its input exists.
PipelineSimulation SimulatePipeline(int stages, int chunks, int64_t micro_batches) {
  // The tick at which each pass ends, keyed by direction, chunk and micro-batch.
  std::map<std::tuple<bool, int, int64_t>, int64_t> ends;
  std::vector<int64_t> next(stages);
  std::vector<int64_t> free_at(stages);
  std::vector<int64_t> in_flight(stages);
  PipelineSimulation result{.peak_in_flight = in_flight};
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 0; stage < stages; ++stage) {
      const PipelineSchedule schedule{stages, stage, chunks, micro_batches};
      if (next[stage] == schedule.size()) continue;
      const auto [forward, local_chunk, micro_batch] = schedule[next[stage]];
      const int chunk = local_chunk * stages + stage;
      const bool follows_loss = !forward && chunk == stages * chunks - 1;
      const auto input = ends.find({forward || follows_loss,
                                    chunk + (forward        ? -1
                                             : follows_loss ? 0
                                                            : 1),
                                    micro_batch});
      const bool starts = forward && chunk == 0;
      if (!starts && input == ends.end()) continue;
      free_at[stage] = std::max(free_at[stage], starts ? 0 : input->second) + (forward ? 1 : 2);
      ends[{forward, chunk, micro_batch}] = free_at[stage];
      in_flight[stage] += forward ? 1 : -1;
      result.peak_in_flight[stage] = std::max(result.peak_in_flight[stage], in_flight[stage]);
      ++next[stage];
      moved = true;
    }
  }
  const bool complete = std::ssize(ends) == 2 * micro_batches * chunks * stages;
  result.ticks = complete ? std::ranges::max(free_at) : -1;
  return result;
}

TEST(PipelineScheduleTest, RunsEveryPassOnceInTheTextbooksTimeAndMemory) {
  for (const int stages : {1, 2, 3, 4, 7}) {
    for (const int chunks : {1, 2, 3}) {
      for (int64_t batches = 1; batches <= 21; ++batches) {
        if (chunks > 1 && batches % stages != 0) continue;
        SCOPED_TRACE(testing::Message() << stages << " x " << chunks << ", " << batches);
        const PipelineSimulation run = SimulatePipeline(stages, chunks, batches);
        ASSERT_EQ(run.ticks, 3 * (batches * chunks + stages - 1));
        const PipelineSchedule schedule{stages, 0, chunks, batches};
        EXPECT_NEAR(schedule.Bubble(), 1 - 3.0 * batches * chunks / run.ticks, 1e-12);
        const int64_t on_first = chunks == 1 ? stages : stages * chunks + stages - 1;
        EXPECT_EQ(run.peak_in_flight.front(), std::min(on_first, batches * chunks));
        EXPECT_EQ(run.peak_in_flight.back(), (chunks - 1) * stages + 1);
      }
    }
  }
}

TEST(ModelChunksTest, AreAssignedToStagesRoundRobin) {
  const std::vector<ModelChunk> chunks = ChunksOfStage(10, std::vector{2, 3, 2, 3}, 2, 1);
  ASSERT_EQ(chunks.size(), 2);
  EXPECT_EQ(chunks[0].layers, (Range{2, 5}));
  EXPECT_EQ(chunks[1].layers, (Range{7, 10}));
  EXPECT_TRUE(!chunks[0].is_first && !chunks[0].is_last && chunks[1].is_last);
}

// The example in Megatron's local_chunk description: 16 ranks, TP 2 and PP 4.
TEST(RankGridTest, HasMegatronsGroups) {
  const RankGrid grid{
      .world = 16, .expert_parallel = 4, .rank = 13, .tensor_parallel = 2, .stages = 4};
  EXPECT_THAT(grid.TensorGroup(), ElementsAre(12, 13));
  const RankGrid split{.world = 16, .rank = 13, .tensor_parallel = 2, .context_parallel = 4};
  EXPECT_THAT(split.ContextGroup(), ElementsAre(9, 11, 13, 15));
  EXPECT_EQ(split.data_index(), 1);
  EXPECT_THAT(grid.DataGroup(), ElementsAre(13, 15));
  EXPECT_THAT(grid.ExpertGroup(), ElementsAre(12, 13, 14, 15));
  EXPECT_THAT(grid.ExpertDataGroup(), ElementsAre(13));
  EXPECT_EQ(grid.PipelinePeer(1), 5);
  EXPECT_THAT(grid.EmbeddingGroup(), ElementsAre(1, 3, 13, 15));
  EXPECT_THAT(grid.At(5).EmbeddingGroup(), ElementsAre(5));
}

TEST(PipelineTimeTest, EachResultIsDueWhenThePassThatTakesItStarts) {
  for (const int stages : {2, 3, 5}) {
    for (const int chunks : {1, 2, 3}) {
      for (const int micro_batches : {stages, 4 * stages}) {
        for (int stage = 0; stage < stages; ++stage) {
          const PipelineSchedule schedule{stages, stage, chunks, micro_batches};
          for (int64_t index = 0; index < schedule.size(); ++index) {
            const PipelineOp own = schedule[index];
            if (index > 0) {
              EXPECT_GT(schedule.TimeOf(own).start, schedule.TimeOf(schedule[index - 1]).start);
            }
            const int next =
                own.chunk * stages + stage + (own.is_forward ? 1 : -1);  // In the whole model.
            if (next < 0 || next == chunks * stages) continue;
            const PipelineSchedule neighbour{stages, next % stages, chunks, micro_batches};
            EXPECT_EQ(neighbour.TimeOf({own.is_forward, next / stages, own.micro_batch}).start,
                      schedule.TimeOf(own).due);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace ballast::layout
