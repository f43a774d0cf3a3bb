#include "plan/model_flags.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "common/flags.h"

namespace ballast::plan {
namespace {

std::vector<std::string> PresentFlags(const v1::Args& args) {
  std::vector<std::string> names;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.IsPresent(args)) names.push_back(flag.name());
  }
  return names;
}

// The effective flags of a job that changes one flag of each role.
v1::Args ArgsOfEachRole() {
  v1::Args args;
  args.set_swiglu(true);
  args.set_rotary_base(500);
  args.set_hidden_dropout(0);
  args.set_seed(1);
  args.set_log_interval(1);
  args.set_lr(1);
  args.set_weight_decay(0);
  args.set_vocab_size(257);
  args.set_padded_vocab_size(384);
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) flag.FillDefault(args);
  return args;
}

TEST(ModelFlagsTest, EveryFlagHasARole) {
  EXPECT_EQ(std::ssize(FlagsOf(v1::Args::descriptor())), v1::Args::descriptor()->field_count());
  for (const Flag& flag : FlagsWithRole({v1::FlagOptions::ROLE_UNSPECIFIED})) {
    ADD_FAILURE() << "--" << flag.name() << " has no role. Give it one in job.proto.";
  }
}

TEST(ModelFlagsTest, AModelIsItsTokenizerAndWhatIsNotDefaultInItsShapeAndFunction) {
  EXPECT_THAT(PresentFlags(ModelFlagsOf(ArgsOfEachRole())),
              testing::UnorderedElementsAre("swiglu", "rotary-base", "tokenizer-type", "vocab-size",
                                            "padded-vocab-size"));
}

TEST(ModelFlagsTest, AJobWithItsOwnTokenizerGetsNoneOfTheModelsTokenizer) {
  const v1::Args model = ModelFlagsOf(ArgsOfEachRole());
  EXPECT_EQ(PresentFlags(SuppliedFlags(model, false)), PresentFlags(model));
  EXPECT_THAT(PresentFlags(SuppliedFlags(model, true)),
              testing::UnorderedElementsAre("swiglu", "rotary-base", "padded-vocab-size"));
}

}  // namespace
}  // namespace ballast::plan
