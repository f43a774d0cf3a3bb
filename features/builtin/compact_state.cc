// These features store Adam's moments or the gradients in fewer bits. Unlike the others, they
// change the arithmetic.
#include <string>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kQuantStates = "quant-states";
constexpr const char* kExpAvgDtype = "exp-avg-dtype";
constexpr const char* kExpAvgSqDtype = "exp-avg-sq-dtype";
constexpr const char* kBf16Gradients = "grad-reduce-in-bf16";

void NoteIfLossy(bool lossy, const char* flag, Job& job) {
  if (!lossy) return;
  job.Note({flag}, absl::StrFormat("--%s saves memory by rounding, so results differ a little from "
                                   "those without it.",
                                   flag));
}

void CheckQuantized(Job& job) {
  const v1::Args& args = job.args();
  if (!args.has_quant_states()) return;
  if (args.quant_states() != "fp8") {
    job.Error({kQuantStates}, absl::StrFormat("--quant-states %s is a format of Ascend's hardware, "
                                              "which Ballast does not have. Choose fp8.",
                                              args.quant_states()));
    return;
  }
  NoteIfLossy(true, kQuantStates, job);
  if (args.exp_avg_dtype() != "fp32")
    job.Excludes(kQuantStates, kExpAvgDtype, "both set that moment's format");
  if (args.exp_avg_sq_dtype() != "fp32") {
    job.Excludes(kQuantStates, kExpAvgSqDtype, "both set that moment's format");
  }
}

Patches QuantizedPatches(const v1::Args& /*args*/) {
  Patches patches(2);
  patches[0].mutable_first_moment()->set_format(v1::MomentPatch::FORMAT_FP8);
  patches[1].mutable_second_moment()->set_format(v1::MomentPatch::FORMAT_FP8);
  return patches;
}

Patches MomentPatches(const std::string& dtype, v1::MomentPatch* (v1::Patch::*target)()) {
  if (dtype == "fp32") return {};
  Patches patches(1);
  (patches[0].*target)()->set_format(dtype == "fp8" ? v1::MomentPatch::FORMAT_FP8
                                                    : v1::MomentPatch::FORMAT_BF16);
  return patches;
}

void CheckGradients(Job& job) {
  job.Requires(kBf16Gradients, "bf16", "gradients follow the weights' type");
  job.Excludes(kBf16Gradients, "accumulate-allreduce-grads-in-fp32", "that asks for the opposite");
  NoteIfLossy(job.args().grad_reduce_in_bf16(), kBf16Gradients, job);
}

Patches GradientPatches(const v1::Args& args) {
  if (!args.grad_reduce_in_bf16()) return {};
  Patches patches(1);
  patches[0].mutable_gradient_type();
  return patches;
}

}  // namespace

Feature QuantizedStatesFeature() {
  return {.name = kQuantStates, .check = CheckQuantized, .patches = QuantizedPatches};
}

Feature FirstMomentFeature() {
  return {
      .name = kExpAvgDtype,
      .level = 0,
      .check =
          [](Job& job) { NoteIfLossy(job.args().exp_avg_dtype() != "fp32", kExpAvgDtype, job); },
      .patches =
          [](const v1::Args& args) {
            return MomentPatches(args.exp_avg_dtype(), &v1::Patch::mutable_first_moment);
          }};
}

Feature SecondMomentFeature() {
  return {.name = kExpAvgSqDtype,
          .level = 0,
          .check =
              [](Job& job) {
                NoteIfLossy(job.args().exp_avg_sq_dtype() != "fp32", kExpAvgSqDtype, job);
              },
          .patches =
              [](const v1::Args& args) {
                return MomentPatches(args.exp_avg_sq_dtype(), &v1::Patch::mutable_second_moment);
              }};
}

Feature Bf16GradientsFeature() {
  return {.name = kBf16Gradients, .level = 0, .check = CheckGradients, .patches = GradientPatches};
}

}  // namespace ballast::features
