#include <string>

#include <gmock/gmock.h>

#include "features/model/windows.h"
#include "features/resolve.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

layout::ModelShape ShapeWith(const std::string& flags) {
  const Resolution resolution = Resolve(SmallJob(flags));
  EXPECT_EQ(resolution.Errors(), "");
  return plan::ShapeOf(resolution.plan);
}

// The job has four layers. Megatron's left side leaves out the query's own key.
TEST(WindowsTest, EachSpellingGivesItsKeysAndLayers) {
  EXPECT_EQ(ShapeWith("window-size=(7,0)").window, 8);
  EXPECT_THAT(ShapeWith("window-size=7,0").windowed_layers, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(ShapeWith("window-size=7,0 window-attn-skip-freq=3").windowed_layers,
              ElementsAre(0, 1, 3));
  EXPECT_THAT(
      ShapeWith("window-size=7,0 window-attn-skip-freq=[0,1]*2 noop-layers=0").windowed_layers,
      ElementsAre(0, 2));
  EXPECT_EQ(ShapeWith("window-size=-1,0").WindowOf(0), 0);
  EXPECT_EQ(ShapeWith("sliding-window=8").WindowOf(3), 8);
  const layout::ModelShape gemma = ShapeWith("interleave-sliding-window=8");
  EXPECT_EQ(gemma.window, 8);
  EXPECT_THAT(gemma.windowed_layers, ElementsAre(0, 2));
}

TEST(WindowsTest, AFaultyOneIsRefusedWithItsFix) {
  EXPECT_THAT(Resolve(SmallJob("window-size=8")).Errors(), HasSubstr("such as 4095,0"));
  EXPECT_THAT(Resolve(SmallJob("window-size=7,2")).Errors(), HasSubstr("causal"));
  EXPECT_THAT(Resolve(SmallJob("window-size=7,0 window-attn-skip-freq=[1,0]")).Errors(),
              HasSubstr("lists 2 layers"));
}

}  // namespace
}  // namespace ballast::features
