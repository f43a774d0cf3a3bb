#include "worker/trainer/process/gpu_setup.h"

#include <gtest/gtest.h>

namespace ballast::trainer {
namespace {

TEST(InterfaceOfTest, NamesTheInterfaceThatHasTheAddress) {
  EXPECT_EQ(InterfaceOf("127.0.0.1"), "lo");
  EXPECT_EQ(InterfaceOf("127.0.0.2"), "lo");
  EXPECT_EQ(InterfaceOf("192.0.2.77"), std::nullopt);  // Reserved for documentation.
}

}  // namespace
}  // namespace ballast::trainer
