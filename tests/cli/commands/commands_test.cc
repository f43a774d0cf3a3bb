#include <filesystem>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/parsing/command_line.h"
#include "tests/support/scratch_folder.h"

namespace ballast::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::UnorderedElementsAre;
using Words = std::vector<std::string>;

v1::JobSpec JobOf(const Words& words) {
  return ReadJob(ReadCommandLine(ValidateCommand(), words).value()).value().spec;
}

TEST(CommandLineTest, FlagsWinOverTheFileInEverySpelling) {
  const ScratchFolder folder;
  const std::string file = folder.Write(
      "job.yaml", "world-size: 2\nargs: {lr: x, bf16: true, swiglu: yes, seed: 1, num_layers: 2}");
  const v1::JobSpec spec =
      JobOf({"--json", file, "--world_size", "4", "--lr=3e-4", "--bf16=false", "--swiglu", "False",
             "--priority", "-3", "--seed", "1_000", "--train-iters", "1e3", "--mock-data"});
  EXPECT_EQ(spec.name(), "job");
  EXPECT_EQ(spec.world_size(), 4);
  EXPECT_EQ(spec.priority(), -3);
  EXPECT_EQ(spec.args().lr(), 3e-4);
  EXPECT_FALSE(spec.args().bf16() || spec.args().swiglu());
  EXPECT_EQ(spec.args().seed(), 1000);
  EXPECT_EQ(spec.args().train_iters(), 1000);
  EXPECT_EQ(spec.args().num_layers(), 2);
  EXPECT_TRUE(spec.args().mock_data());
  EXPECT_TRUE(spec.extra_args().empty());
}

TEST(CommandLineTest, UnsetTakesOutTheFlagsBeforeItAndNotThoseAfter) {
  const v1::JobSpec spec = JobOf({"--seed", "1", "--bf16", "--swiglu", "--tp-2d", "--unset", "seed",
                                  "bf16", "tp_2d", "--seed", "2"});
  EXPECT_EQ(spec.args().seed(), 2);
  EXPECT_FALSE(spec.args().has_bf16());
  EXPECT_TRUE(spec.args().swiglu());
  EXPECT_TRUE(spec.extra_args().empty());
}

TEST(CommandLineTest, UnknownFlagsAndBadValuesGoToExtraArgs) {
  const v1::JobSpec spec =
      JobOf({"--num-layers", "2", "--num-layers", "four", "--spec", "a", "b", "--odd", "--lr"});
  EXPECT_FALSE(spec.args().has_num_layers());
  EXPECT_THAT(spec.extra_args(),
              UnorderedElementsAre(Pair("num-layers", "four"), Pair("spec", "a b"), Pair("odd", ""),
                                   Pair("lr", "")));
}

TEST(CommandLineTest, RelativePathsCountFromWhereTheyWereWritten) {
  const ScratchFolder folder;
  const std::string file = folder.Write("job.yaml", "args:\n  data-path: my text.txt\n");
  EXPECT_THAT(JobOf({file}).args().data_path(), ElementsAre(folder.path() / "my text.txt"));
  EXPECT_THAT(JobOf({file, "--data-path", "b"}).args().data_path(),
              ElementsAre(std::filesystem::current_path() / "b"));
  EXPECT_THAT(JobOf({file, "--workdir", "/w"}).args().data_path(), ElementsAre("/w/my text.txt"));
  EXPECT_THAT(JobOf({"--workdir", "/w", "--data-path", "/a"}).args().data_path(),
              ElementsAre("/a"));
}

TEST(CommandLineTest, ABlendsWeightsAreNotPaths) {
  const auto paths = [](Words words) {
    words.insert(words.begin(), {"--workdir", "/w", "--valid-data-path"});
    return JobOf(words).args().valid_data_path();
  };
  EXPECT_THAT(paths({"0.7", "a", "3", "2024"}), ElementsAre("0.7", "/w/a", "3", "/w/2024"));
  EXPECT_THAT(paths({"1", "a", "b", "c"}), ElementsAre("/w/1", "/w/a", "/w/b", "/w/c"));
  EXPECT_THAT(paths({"2024"}), ElementsAre("/w/2024"));
}

TEST(CommandLineTest, AScriptGetsItsArgumentsAndVariables) {
  const ScratchFolder folder;
  const std::string file =
      folder.Write("train",
                   "\xEF\xBB\xBF#!/usr/bin/env bash\r\ntorchrun --nproc_per_node $N \\\r\n"
                   "  pretrain_gpt.py --seed $S --save $1 --lr $(cat lr) \"${@:2}\"\r\n");
  const v1::JobSpec spec = JobOf({"--env", "N=4", "--env", "S=7", file, "--lr", "0.5", "--workdir",
                                  "/w", "--", "out", "--bf16"});
  EXPECT_EQ(spec.world_size(), 4);
  EXPECT_EQ(spec.args().seed(), 7);
  EXPECT_EQ(spec.args().save(), "/w/out");
  EXPECT_EQ(spec.args().lr(), 0.5);
  EXPECT_TRUE(spec.args().bf16());
}

TEST(CommandLineTest, TheDefaultProfileFolderIsRelativeToWhereProfileWasSet) {
  const ScratchFolder folder;
  const std::string file = folder.Write("job.yaml", "args: {profile: true}");
  const std::string script = folder.Write("a.sh", "cd /runs\npython pretrain_gpt.py --profile\n");
  const auto path = [](const Words& words) { return JobOf(words).args().profile_save_path(); };
  EXPECT_EQ(path({file}), folder.path() / "profile_dir");
  EXPECT_EQ(path({script}), "/runs/profile_dir");
  EXPECT_EQ(path({file, "--profile"}), std::filesystem::current_path() / "profile_dir");
  EXPECT_EQ(path({file, "--workdir", "/w"}), "/w/profile_dir");
  EXPECT_EQ(path({file, "--tensorboard-dir", "board"}), "");
  EXPECT_EQ(path({file, "--profile=false"}), "");
}

TEST(CommandLineTest, AFlagBeatsAVariableWhichBeatsTheConfigFile) {
  const ScratchFolder folder;
  const std::string file = folder.Write("w.yaml", "slots: 2\ncores: 2\nname: a\ntrainer: t\n");
  setenv("BALLAST_CORES", "3", 1);
  setenv("BALLAST_NAME", "b", 1);
  const auto invocation = ReadCommandLine(WorkerCommand(), Words{"--name", "c", "--config", file});
  unsetenv("BALLAST_CORES");
  unsetenv("BALLAST_NAME");
  const auto& settings = invocation.value().Get<v1::WorkerSettings>();
  EXPECT_EQ(settings.slots(), 2);
  EXPECT_EQ(settings.cores(), 3);
  EXPECT_EQ(settings.name(), "c");
  EXPECT_EQ(settings.trainer(), folder.path() / "t");
}

TEST(CommandLineTest, SizesTakeUnits) {
  const auto bytes = [](const char* size) {
    const auto invocation = ReadCommandLine(WorkerCommand(), Words{"--memory", size});
    return invocation.ok() ? invocation->Get<v1::WorkerSettings>().memory() : -1;
  };
  EXPECT_EQ(bytes("80GiB"), int64_t{80} << 30);
  EXPECT_EQ(bytes("512Mi"), 512 << 20);
  EXPECT_EQ(bytes("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(bytes("4096"), 4096);
  for (const char* bad : {"", "GiB", "8iB", "-1G", "1e30G", "lots"})
    EXPECT_EQ(bytes(bad), -1) << bad;
}

TEST(CommandLineTest, MistakesAreNamedWithTheirPlace) {
  const ScratchFolder folder;
  const auto error = [](const Command& command, const Words& words) {
    return std::string(ReadCommandLine(command, words).status().message());
  };
  EXPECT_THAT(error(WorkerCommand(), {"--config", folder.Write("w.yaml", "\nslot: 2")}),
              HasSubstr("w.yaml:2: `ballast worker` has no option --slot. Did you mean --slots?"));
  EXPECT_THAT(error(WorkerCommand(), {"--slots", "0"}), HasSubstr("Make it at least 1"));
  EXPECT_THAT(error(StatusCommand(), {}), HasSubstr("needs a job's id"));
  EXPECT_THAT(error(RunCommand(), {"a.yaml", "-lr", "1"}), HasSubstr("'-lr' is neither"));
}

}  // namespace
}  // namespace ballast::cli
