// libFuzzer's entry. BALLAST_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ballast::fuzz::Target target =
      ballast::fuzz::Targets().at(std::getenv("BALLAST_FUZZ_TARGET"));
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
