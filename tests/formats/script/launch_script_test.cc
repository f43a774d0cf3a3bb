#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "formats/script/launch_script.h"
#include "tests/support/scratch_folder.h"

// tests/e2e/test_scripts.py compares the shell's own constructs with what bash makes of them.
namespace ballast::formats {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// Returns "name=word,word ..." and a line for each diagnostic, or the error.
std::string JobOf(const std::string& text, const ScriptInput& input = {.folder = "/w"}) {
  const auto job = ReadLaunchScript("t.sh", text, input);
  if (!job.ok()) return std::string(job.status().message());
  std::string out = absl::StrJoin(job->settings, " ", [](std::string* to, const Setting& setting) {
    absl::StrAppend(to, setting.name, "=", absl::StrJoin(setting.words, ","));
  });
  for (const v1::Diagnostic& diagnostic : job->diagnostics) {
    absl::StrAppend(&out, "\n", v1::Diagnostic::Severity_Name(diagnostic.severity()), " ",
                    diagnostic.message());
  }
  return out;
}

TEST(LaunchScriptTest, AScriptMayQueueItselfAgain) {
  const ScratchFolder folder;
  const std::string text =
      "sbatch --dependency=singleton \"$0\"\nsrun -n 2 python pretrain_gpt.py --lr 1";
  const auto job = ReadLaunchScript(folder.Write("t.sh", text), text, {.folder = folder.path()});
  ASSERT_TRUE(job.ok()) << job.status();
  EXPECT_EQ(job->settings.size(), 2);
  EXPECT_THAT(job->diagnostics, testing::IsEmpty());
}

TEST(LaunchScriptTest, EachLauncherGivesItsWorldSize) {
  const std::pair<std::string, int> cases[] = {
      {"torchrun --nproc_per_node 8 --nnodes 2 --master_port $RANDOM", 16},
      {"torchrun --standalone --nproc-per-node=3 --node_rank $RANK", 3},
      {"A=1 nohup python3 -u -m torch.distributed.launch --nnodes=2:4 --use_env", 2},
      {"python -m torch.distributed.run --nproc_per_node 2 --rdzv_endpoint $(hostname):1", 2},
      {"msrun --worker_num 16 --local_worker_num 8 --join=True", 16},
      {"deepspeed --num_gpus 4 --num_nodes 3", 12},
      {"deepspeed --include a:0,1@b:5", 3},
      {"srun -N2 --ntasks-per-node 4 python", 8},
      {"mpirun -np 6 -x A=b python", 6},
      {"#SBATCH --nodes=3\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node 2", 6},
      {"python", 1},
  };
  for (const auto& [launcher, ranks] : cases) {
    EXPECT_EQ(JobOf(launcher + " $HERE/pretrain_gpt.py --lr 1"),
              absl::StrCat("world-size=", ranks, " lr=1"))
        << launcher;
  }
  EXPECT_EQ(JobOf("#SBATCH -n 4\nrun='python train.py --lr 1'\nsrun -l sh -c \"$run\""),
            "world-size=4 lr=1");
}

TEST(LaunchScriptTest, FlagsReadAsArgparseReadsThem) {
  EXPECT_EQ(JobOf("python t.py --seed 1 --a=b=c --num_layers -1 --bf16 $NO_ARGS --l x y --seed 2"),
            "world-size=1 seed=2 a=b=c num-layers=-1 bf16= l=x,y");
}

TEST(LaunchScriptTest, WhatCannotBeKnownMattersOnlyToAFlagThatNeedsIt) {
  const std::string script = "A=$(date)\nB=`nproc`\npython t.py --seed $((B * 2)) --lr 1 > $A";
  EXPECT_EQ(JobOf(script),
            "world-size=1 lr=1\nERROR t.sh:2: --seed depends on '`nproc`', a command that Ballast "
            "does not run. Give --seed on the command line.");
  EXPECT_EQ(JobOf(script, {.overridden = {"seed"}}), "world-size=1 lr=1");
  EXPECT_THAT(JobOf("\nN=$(nproc)\ntorchrun --nproc_per_node $N t.py --lr 1"),
              HasSubstr("ERROR t.sh:2: --world-size depends on '$(nproc)'"));
  EXPECT_THAT(JobOf("python t.py --lr 1 $(cat more)", {.overridden = {"lr"}}),
              HasSubstr("ERROR t.sh:1: Some of the job's flags come from '$(cat more)'"));
}

TEST(LaunchScriptTest, AnUnknownConditionTouchesOnlyWhatItsBranchesChange) {
  for (const std::string script : {
           "A='--lr 1'\nif [ -d c ]; then A+=' --load c'; else A=\"$A --finetune\"; fi\n"
           "python t.py $A --seed 2",
           "A=(--lr 1)\ngrep -q a b && A+=(--load c) || A+=(--finetune)\n"
           "python t.py \"${A[@]}\" --seed 2",
           "A='--lr 1 --seed 2'\nif [ $(id -u) = 0 ]; then python t.py $A --load c\n"
           "else python t.py $A --finetune; fi",
       }) {
    EXPECT_THAT(JobOf(script), AllOf(StartsWith("world-size=1 lr=1 seed=2\nERROR t.sh:2: --"),
                                     HasSubstr("a condition on")));
    EXPECT_EQ(JobOf(script, {.overridden = {"load", "finetune"}}), "world-size=1 lr=1 seed=2");
  }
  EXPECT_EQ(JobOf("[ -d d ] || exit 1\nwhile :; do python t.py --lr 1 && break; done"),
            "world-size=1 lr=1");
  EXPECT_THAT(JobOf("f() { S=1; [ -f x ] && return; S=2; }; f; python t.py --seed $S"),
              HasSubstr("--seed depends on a condition on the file 'x'"));
}

TEST(LaunchScriptTest, MissingValuesAreNamedOnce) {
  EXPECT_EQ(JobOf("C=$1\npython t.py --save $C --load $C/a --lr 1"),
            "world-size=1 lr=1\nERROR t.sh:1: --save, --load depend on $1, which is not given. Put "
            "the script's arguments after `--`, or give these flags on the command line.");
  EXPECT_THAT(JobOf("source /no/env.sh\npython t.py --lr $LR"),
              AllOf(HasSubstr("ERROR t.sh:2: --lr depends on $LR, which is not set."),
                    HasSubstr("NOTE t.sh:1 reads '/no/env.sh', which is not here.")));
  EXPECT_THAT(JobOf("python t.py --save $OUT/a"), HasSubstr("save=/a\nWARNING t.sh:1: --save is"));
  EXPECT_THAT(JobOf("\nD='your data path'\nS=<Specify path>\npython t.py --data-path $D --save $S"),
              HasSubstr("data-path=your data path save=<Specify path>\nWARNING t.sh:2: 'your data "
                        "path' is a placeholder. Fill in --data-path, --save,"));
}

TEST(LaunchScriptTest, TakesTheFirstCommandThatTrains) {
  EXPECT_THAT(JobOf("python convert.py --a 1\npython t.py --lr 1\npython t.py --lr 2"),
              StartsWith("world-size=1 lr=1\nNOTE t.sh:2: The script trains more than once."));
  EXPECT_THAT(JobOf("echo python t.py --lr 1"), HasSubstr("reaches no command"));
  EXPECT_THAT(JobOf("if [ $# = 0 ]; then echo 'Usage: t SIZE'\nexit 1; fi; python t.py --lr 1"),
              StartsWith("t.sh:2: The script exits here before it trains, saying 'Usage: t SIZE'"));
  EXPECT_THAT(JobOf("\nA=\"x\npython t.py --lr 1"), StartsWith("t.sh:2: The quote"));
  EXPECT_THAT(JobOf("\nif true; then\npython t.py --lr 1"), StartsWith("t.sh:2: The `if` here"));
}

TEST(LaunchScriptTest, ReadsSourcedFilesAndTheScriptsThatItStarts) {
  const ScratchFolder folder;
  folder.Write("env.sh", "export A=1\r\nB=2\r\n");
  folder.Write("inner.sh", "python t.py --seed $A --lr ${B:-3} --save $1");
  EXPECT_EQ(JobOf(". \"$(dirname \"$0\")/env.sh\"; bash inner.sh $B", {.folder = folder.path()}),
            "world-size=1 seed=1 lr=3 save=2");
  folder.Write("loop.sh", "source loop.sh");
  EXPECT_THAT(JobOf("source loop.sh", {.folder = folder.path()}), HasSubstr("without end"));
}

TEST(LaunchScriptTest, EndsWhateverTheScriptHolds) {
  std::string doubling = "x=a\n";
  for (int i = 0; i < 20; ++i) doubling += "x=$x$x\n";
  EXPECT_THAT(JobOf(doubling + "python t.py --lr 1 --save $x"), HasSubstr("a value of more than"));
  EXPECT_EQ(JobOf(doubling + "python t.py --lr 1"), "world-size=1 lr=1");
  for (const std::string& start : std::vector<std::string>{
           "while true; do :; done", "x=a; while :; do x=$x$x; done", "f() { f; f; }; f",
           "a=(1); for ((;;)); do a+=(${a[@]}); done", "e='eval $e'; eval $e", "x=x; echo $((x))",
           ": {1..999}{1..999}{1..999}", std::string(100'000, '(')}) {
    EXPECT_THAT(JobOf(start + "\npython t.py --lr 1"),
                AllOf(StartsWith("t.sh:1: "), Not(HasSubstr("lr=1"))))
        << start.substr(0, 50);
  }
}

}  // namespace
}  // namespace ballast::formats
