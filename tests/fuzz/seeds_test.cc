#include <filesystem>
#include <fstream>
#include <iterator>

#include "gtest/gtest.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
namespace {

// Among the seeds are the inputs that once broke a promise. A target aborts if one still does.
TEST(FuzzTest, EveryTargetHasSeedsAndKeepsItsPromisesOnThem) {
  for (const auto& [name, target] : Targets()) {
    int seeds = 0;
    for (const auto& seed : std::filesystem::directory_iterator("fuzz/seeds/" + name)) {
      std::ifstream file(seed.path(), std::ios::binary);
      target(std::string(std::istreambuf_iterator<char>(file), {}));
      ++seeds;
    }
    EXPECT_GT(seeds, 0) << name;
  }
}

}  // namespace
}  // namespace ballast::fuzz
