#pragma once

#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/selftest/kernel_case.h"

namespace ballast::kernels {

using selftest::kBackendTolerance;
using selftest::KernelResults;

inline void ExpectResultsAgree(const KernelResults& actual, const KernelResults& expected) {
  const selftest::Disagreement worst = selftest::Compare(actual, expected);
  EXPECT_LE(worst.error, 1) << "in result " << worst.result;
}

template <typename Body>
auto OnReferenceBackend(const Body& body) {
  const ScopedReferenceBackend reference;
  return body();
}

}  // namespace ballast::kernels
