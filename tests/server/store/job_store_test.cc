#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/store/job_store.h"
#include "tests/support/scratch_folder.h"

namespace ballast::server {
namespace {

using ::testing::HasSubstr;

StoredJob AddJob(JobStore& store, const std::string& id) {
  StoredJob job;
  job.record.mutable_job()->set_job_id(id);
  job.record.mutable_job()->set_state(v1::JOB_STATE_QUEUED);
  EXPECT_TRUE(store.Add(job, {}, {}, "").ok());
  return job;
}

TEST(JobStoreTest, LoadsThatOnlyCountTheirDeadExpertsGetTheirIds) {
  const ScratchFolder folder;
  JobStore store = JobStore::Open(folder.path()).value();
  const StoredJob job = AddJob(store, "job");
  v1::ExpertLoads loads;
  v1::ExpertLoads::Layer& counted = *loads.add_layers();
  for (const float tokens : {5.0F, 0.0F, 2.0F, 0.0F}) counted.add_tokens(tokens);
  counted.mutable_balance()->set_dead_experts(2);
  v1::ExpertLoads::Layer& named = *loads.add_layers() = counted;
  named.mutable_balance()->set_dead_experts(1);
  named.add_dead_experts(3);
  ASSERT_TRUE(store.SaveLoads(job, loads).ok());

  const v1::ExpertLoads read = store.Loads(job).value();
  EXPECT_THAT(read.layers(0).dead_experts(), testing::ElementsAre(1, 3));
  EXPECT_THAT(read.layers(1).dead_experts(), testing::ElementsAre(3));
}

TEST(JobStoreTest, KeepsJobsAndStoresAReportOnce) {
  const ScratchFolder folder;
  const std::string odd_id = "'); DROP TABLE jobs; --";
  {
    JobStore store = JobStore::Open(folder.path()).value();
    StoredJob job = AddJob(store, odd_id);
    for (const int64_t sequence : {1, 2, 1, 2, 3}) {
      v1::Event event;
      event.mutable_step()->set_iteration(sequence);
      ASSERT_TRUE(store.Append(job, event, ReportId{"w", sequence}).ok());
    }
    StoredJob ended = AddJob(store, "second");
    ended.record.mutable_job()->set_state(v1::JOB_STATE_FAILED);
    ASSERT_TRUE(store.SaveState(ended, nullptr).ok());
  }
  JobStore store = JobStore::Open(folder.path()).value();
  const std::vector<StoredJob> live = store.LiveJobs().value();
  ASSERT_EQ(live.size(), 1);
  EXPECT_EQ(live[0].record.job().job_id(), odd_id);
  EXPECT_EQ(live[0].record.job().iteration(), 3);
  const std::vector<v1::Event> events = store.EventsAfter(live[0], 0, 99).value();
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events.back().cursor(), live[0].last_cursor);
  EXPECT_EQ(store.EventsAfter(live[0], events[1].cursor(), 1)->at(0).step().iteration(), 2);
  EXPECT_EQ(store.JobsBefore(99, 99)->front().record.job().job_id(), "second");
}

TEST(JobStoreTest, ARanksExitIsKeptUntilTheAttemptsRecordHasIt) {
  const ScratchFolder folder;
  v1::AttemptRecord attempt;
  for (int rank = 0; rank < 3; ++rank) attempt.add_ranks();
  v1::RankExit exit;
  exit.set_message("gone");
  {
    JobStore store = JobStore::Open(folder.path()).value();
    StoredJob job = AddJob(store, "j");
    job.record.mutable_job()->set_attempt(1);
    ASSERT_TRUE(store.SaveState(job, &attempt).ok());
    ASSERT_TRUE(store.SaveExit(job, 1, exit).ok());
  }
  JobStore store = JobStore::Open(folder.path()).value();
  StoredJob job = store.Find("j").value();
  EXPECT_FALSE(store.Attempt(job)->ranks(0).has_exit());
  EXPECT_EQ(store.Attempt(job)->ranks(1).exit().message(), "gone");

  job.record.mutable_job()->set_attempt(2);
  ASSERT_TRUE(store.SaveState(job, &attempt).ok());
  EXPECT_FALSE(store.Attempt(job)->ranks(1).has_exit());
}

TEST(JobStoreTest, ALogLineThatIsSentTwiceCountsOnce) {
  const ScratchFolder folder;
  JobStore store = JobStore::Open(folder.path()).value();
  StoredJob job = AddJob(store, "j");
  v1::Event line;
  line.mutable_log()->set_text("four");
  for (const int64_t sequence : {1, 1, 2, 1, 2, 3, 4, 3}) {
    ASSERT_TRUE(store.AppendLog(job, line, ReportId{"w", sequence}, /*max_bytes=*/10).ok());
  }
  const std::vector<v1::Event> events = store.EventsAfter(job, 0, 99).value();
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[2].log().text(), "four");
  EXPECT_THAT(events[3].log().text(), HasSubstr("Later lines are dropped"));
}

TEST(JobStoreTest, RefusesASecondUserANewerSchemaAndAnotherKindOfFile) {
  const ScratchFolder folder;
  const auto error = [&] { return std::string(JobStore::Open(folder.path()).status().message()); };
  {
    const JobStore first = JobStore::Open(folder.path()).value();
    EXPECT_THAT(error(), HasSubstr("Another coordinator is using"));
  }
  ASSERT_TRUE(Database::Open(folder.path() / "jobs.sqlite")->Run("PRAGMA user_version = 99").ok());
  EXPECT_THAT(error(), HasSubstr("schema version 99"));
  folder.Write("jobs.sqlite", std::string(5000, 'x'));
  EXPECT_THAT(error(), HasSubstr("not a database"));
}

}  // namespace
}  // namespace ballast::server
