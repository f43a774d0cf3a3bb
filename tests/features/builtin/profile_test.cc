#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/resolve.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

std::string ProfileOf(const Resolution& job) {
  const std::optional<ProfileConfig> profile = plan::JobConfigOf(job.plan).reports.profile;
  if (!profile) return "none";
  return absl::StrFormat("%s %d-%d [%s]", profile->folder, profile->first_step, profile->last_step,
                         absl::StrJoin(profile->ranks, " "));
}

// The first flag of each warning about a profile flag.
std::string Warned(const Resolution& job) {
  std::vector<std::string> flags;
  for (const v1::Diagnostic& diagnostic : job.diagnostics) {
    if (diagnostic.severity() == v1::Diagnostic::WARNING &&
        diagnostic.flags(0).starts_with("profile")) {
      flags.push_back(diagnostic.flags(0));
    }
  }
  return absl::StrJoin(flags, " ");
}

TEST(ProfileTest, TheFlagsMeanWhatMegatronsDoAndNoMistakeInThemRefusesAJob) {
  const struct {
    std::string flags;
    const char* profile;
    const char* warned;
  } cases[] = {
      {"", "profile_dir 11-12 []", ""},
      {"optimization-level=0 tensorboard-dir=/b", "/b 11-12 []", ""},
      {"tensorboard-dir=/b profile-save-path=/p", "/p 11-12 []", ""},
      {"profile-step-start=0 profile-step-end=1", "profile_dir 1-1 []", ""},
      {"profile-step-end=-1", "profile_dir 11-100 []", ""},
      {"profile-step-start=99 profile-step-end=500", "profile_dir 100-100 []", ""},
      {"profile-ranks=3,0,3", "profile_dir 11-12 [0 3]", ""},
      {"profile-ranks=[1,2]", "profile_dir 11-12 [1 2]", ""},
      {"profile-ranks=1,-1", "profile_dir 11-12 []", ""},
      {"profile-ranks=1,4,x", "profile_dir 11-12 [1]", "profile-ranks"},
      {"profile-ranks=4", "none", "profile-ranks"},
      {"profile-step-start=12", "none", "profile-step-end"},
      {"profile-step-end=-2", "none", "profile-step-end"},
      {"profile-step-start=100 profile-step-end=-1", "none", "profile-step-start"},
      {"profile-step-start=-1", "profile_dir 11-12 []", "profile-step-start"},
      {"profile-step-end=soon", "profile_dir 11-12 []", "profile-step-end"},
      {"skip-train", "none", "profile"},
      {"profile=false profile-ranks=0", "none", "profile-ranks"},
  };
  for (const auto& c : cases) {
    const Resolution job = Resolve(SmallJob("world-size=4 profile " + c.flags));
    EXPECT_TRUE(job.valid) << c.flags << job.Errors();
    EXPECT_EQ(ProfileOf(job), c.profile) << c.flags;
    EXPECT_EQ(Warned(job), c.warned) << c.flags;
  }
}

TEST(ProfileTest, AResumedJobMayHaveOtherFlagsAndIsToldOfStepsThatAreOver) {
  v1::Facts facts;
  *facts.mutable_checkpoint()->mutable_args() =
      Resolve(SmallJob("profile profile-ranks=0")).plan.args();
  facts.mutable_checkpoint()->mutable_progress()->set_iteration(12);
  facts.mutable_checkpoint()->add_optimizer_files();
  EXPECT_TRUE(Resolve(SmallJob("load=/c"), facts).valid);
  const Resolution later =
      Resolve(SmallJob("load=/c profile profile-step-start=20 profile-step-end=21"), facts);
  EXPECT_EQ(ProfileOf(later), "profile_dir 21-21 []");
  const Resolution over = Resolve(SmallJob("load=/c profile"), facts);
  EXPECT_TRUE(over.valid);
  EXPECT_EQ(Warned(over), "profile-step-end");
  EXPECT_EQ(Warned(Resolve(SmallJob("load=/c profile finetune"), facts)), "");
}

}  // namespace
}  // namespace ballast::features
