#pragma once

#include <c10/core/Device.h>

#include "worker/trainer/loop/report_sink.h"

namespace ballast::selftest {

// Compares each kernel on the device with the reference back end on the CPU, and reports a
// `v1::Check` for each. It goes on after a failure.
void CheckKernels(c10::Device device, trainer::ReportSink& sink);

}  // namespace ballast::selftest
