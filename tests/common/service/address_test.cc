#include "common/service/address.h"

#include <gtest/gtest.h>

namespace ballast {
namespace {

TEST(AddressTest, ReadsIpv4AndIpv6AndRefusesTheRest) {
  EXPECT_EQ(ParseAddress("http", "[::1]:80")->host, "::1");
  EXPECT_EQ(ParseAddress("http", "[::1]:80")->ToString(), "[::1]:80");
  EXPECT_EQ(ParseAddress("http", "localhost:0")->port, 0);
  for (const char* bad : {"", "7460", ":7460", "host:", "host:65536", "::1:80", "http://a:1"}) {
    EXPECT_FALSE(ParseAddress("http", bad).ok()) << bad;
  }
  EXPECT_TRUE(IsLoopback("127.9.9.9"));
  EXPECT_FALSE(IsLoopback("127.example.test"));
  EXPECT_FALSE(IsLoopback("0.0.0.0"));
}

}  // namespace
}  // namespace ballast
