#include "formats/reports/load_trace.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "tests/support/scratch_folder.h"

namespace ballast::formats {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;

TEST(LoadTraceTest, ReadsOneTraceHoweverItWasSaved) {
  const ScratchFolder folder;
  for (const std::string_view text : {
           "step,layer,e0,e1\n5,1,1200,0\n5,3,7,45\n",
           "\xEF\xBB\xBFstep,layer,e0,e1\r\n5,1,1200,0\r\n5,3,7,45",
           "sep=;\nstep;layer;e0;e1\n5;1;1.200;0\n5;3;7;45\n",
           "step\tlayer\te0\te1\n5\t1\t1\u202F200\t0\n5\t3\t7,0\t45\n",
           "Load by step, layer, 2026\n,,,\nstep,layer,e0,e1\n5,1,1200,0\n\n5,3,7,45\n",
           " Step , LAYER,E 0,Expert_1,,\n5,1,1200,0,,\n5,3,7,45\n",
           "\"step\",\"layer\",\"e0\",\"e1\"\n\"5\",\"1\",\"1,200\",\"0\"\n5,3,7,45\n",
           ",step,layer,e0,e1\n0,5.0,3.0,7.0,45.0\n1,5.0,1.0,1.2e3,0.0\n",
           "e1,layer,note,step,e0\n0,1,\"a, \"\"b\"\"\nc\",5,1200\n45,3,,5,7\n",
           "# step layer e0 e1\n5  1  1.2e+03  0\n# \"resumed\n5  3        7 45\n",
           "step,layer,0,1\n5,1,1200,0\nstep,layer,0,1\n5,3,7,45\n",
       }) {
    SCOPED_TRACE(text);
    const absl::StatusOr<LoadTrace> trace = ReadLoadTrace(folder.Write("loads.csv", text));
    ASSERT_TRUE(trace.ok()) << trace.status();
    EXPECT_THAT(trace->steps, ElementsAre(5));
    EXPECT_THAT(trace->layers, ElementsAre(1, 3));
    EXPECT_THAT(trace->loads, ElementsAre(1200, 0, 7, 45));
  }
}

TEST(LoadTraceTest, SortsStepsAndLayersByNumber) {
  const auto trace = ParseLoadTrace("step,layer,e0\n10,2,4\n9,2,2\n10,0,3\n9,0,1\n", "t.csv");
  ASSERT_TRUE(trace.ok()) << trace.status();
  EXPECT_THAT(trace->steps, ElementsAre(9, 10));
  EXPECT_THAT(trace->loads, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(trace->LoadsAt(1, 0), ElementsAre(3));
}

TEST(LoadTraceTest, TakesTheDecimalMarkFromTheWholeFile) {
  const struct {
    const char* row;
    std::vector<double> loads;
  } cases[] = {
      {"1,234;2,5", {1.234, 2.5}},       {"1.234;2,5", {1234, 2.5}},
      {"1.234;0.125", {1.234, 0.125}},   {"1.234;1.234.567", {1234, 1234567}},
      {"1,234;1,234.5", {1234, 1234.5}}, {"1'234;12,34,567", {1234, 1234567}},
      {"55.713;52.019", {55713, 52019}},
  };
  for (const auto& c : cases) {
    const auto trace = ParseLoadTrace(absl::StrCat("step;layer;e0;e1\n0;0;", c.row), "t.csv");
    ASSERT_TRUE(trace.ok()) << trace.status();
    EXPECT_THAT(trace->loads, ElementsAreArray(c.loads)) << c.row;
  }
}

TEST(LoadTraceTest, NamesTheLineTheValueAndTheFix) {
  const std::string header = "step,layer,e0,e1\n";
  const struct {
    std::string text;
    const char* cause;
    const char* fix;
  } cases[] = {
      {" \n", "is empty", "needs the header"},
      {header, "no loads", "Add a row"},
      {"0,0,1,2\n", "no header; it starts with '0,0,1,2'", "step,layer,e0"},
      {"step,layer,e1,e2\n", "line 1: there is a column 'e1' but no e0", "from e0"},
      {"step,layer,e0,E0\n", "line 1: 'E0' is a second column", "Rename"},
      {header + "\n0,0,1,lots\n", "line 3: e1 is 'lots'", "number of tokens"},
      {header + "0,0,-1,2\n", "line 2: e0 is '-1'", "from 0"},
      {header + "0,0,nan,2\n", "line 2: e0 is 'nan'", "from 0"},
      {header + "0,0,1e300,2\n", "line 2: e0 is '1e300'", "to 9e15"},
      {header + "0,0,1 2,2\n", "line 2: e0 is '1 2'", "number of tokens"},
      {header + "0,0,,2\n", "line 2: e0 is empty", "from 0"},
      {header + "#REF!,0,1,2\n", "line 2: the step is '#REF!'", "whole number"},
      {header + "0.5,0,1,2\n", "line 2: the step is '0.5'", "whole number"},
      {header + "0,0,1\n", "has 3 cells, but the header has 4", "one load for each"},
      {header + "0,0,1,200,2\n", "has 5 cells, but the header has 4", "one load for each"},
      {header + "0,0,\"1,2\n", "line 2: a quote is never closed", "Close"},
      {header + "0,0,1,2\n0,0,1,2\n", "line 3: step 0, layer 0 is already on line 2", "Remove"},
      {header + "0,0,1,2\n0,1,1,2\n1,0,1,2\n", "line 4: step 1 has no row for layer 1", "Add"},
      {"step;layer;e0;e1\n0;0;1.234;56\n", "line 2: '1.234' may have", "without thousands"},
  };
  for (const auto& c : cases) {
    const absl::Status status = ParseLoadTrace(c.text, "t.csv").status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << c.text;
    EXPECT_THAT(status.message(), AllOf(HasSubstr("t.csv"), HasSubstr(c.cause), HasSubstr(c.fix)));
  }
}

TEST(LoadTraceTest, StatesItsLimits) {
  std::string wide = "step,layer";
  for (int expert = 0; expert <= 4096; ++expert) absl::StrAppend(&wide, ",e", expert);
  EXPECT_THAT(ParseLoadTrace(wide, "t.csv").status().message(), HasSubstr("limit of 4,096"));

  std::string deep = "step,layer,e0\n";
  for (int layer = 0; layer <= 1024; ++layer) absl::StrAppend(&deep, "0,", layer, ",1\n");
  EXPECT_THAT(ParseLoadTrace(deep, "t.csv").status().message(), HasSubstr("limit of 1,024"));

  const ScratchFolder folder;
  const std::string sparse = folder.Write("large.csv", "");
  std::filesystem::resize_file(sparse, kMaxTraceBytes + 1);
  EXPECT_THAT(ReadLoadTrace(sparse).status().message(), HasSubstr("limit of 256"));
}

}  // namespace
}  // namespace ballast::formats
