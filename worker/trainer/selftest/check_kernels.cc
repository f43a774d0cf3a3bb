#include "worker/trainer/selftest/check_kernels.h"

#include <string>

#include "absl/strings/str_format.h"
#include "common/system/stopwatch.h"
#include "common/text.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/selftest/cases.h"

namespace ballast::selftest {
namespace {

v1::Check CheckCase(const KernelCase& kernel_case, at::Device device) {
  v1::Check check;
  for (const Trial& trial : TrialsOn(device)) {
    try {
      const Disagreement worst =
          Compare(kernel_case.run(trial), ReferenceResults(kernel_case, trial));
      check.set_error(std::max(check.error(), worst.error));
      if (worst.error <= 1) continue;
      check.set_message(absl::StrFormat("In %s, result %d differs from the reference.",
                                        trial.Text(), worst.result));
    } catch (const c10::Error& error) {
      check.set_message(Printable(Shortened(
          absl::StrFormat("In %s: %s", trial.Text(), error.what_without_backtrace()), 500)));
    }
    return check;
  }
  check.set_passed(true);
  return check;
}

}  // namespace

void CheckKernels(c10::Device device, trainer::ReportSink& sink) {
  base::UseDevice(device);
  for (const KernelCase& kernel_case : kKernelCases) {
    const Stopwatch stopwatch;
    v1::TrainerReport report;
    v1::Check& check = *report.mutable_check() = CheckCase(kernel_case, device);
    check.set_check(kernel_case.name);
    check.set_seconds(stopwatch.Seconds());
    sink.Send(report);
  }
}

}  // namespace ballast::selftest
