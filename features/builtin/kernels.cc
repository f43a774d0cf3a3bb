// "kernels": which back end computes, and what a GPU's does differently.
#include "features/builtin/builtin.h"
#include "features/rules/gpu_notes.h"
#include "protocol/device.h"

namespace ballast::features {
namespace {

bool UsesReference(const v1::Args& args) { return args.kernels() == "reference"; }

void CheckKernels(Job& job) {
  if (UsesReference(job.args())) {
    job.Note({"kernels"},
             "--kernels reference is many times slower and needs more memory, and its results "
             "differ by rounding.");
  }
  if (job.spec().device() != kCudaDevice) return;
  for (const v1::Diagnostic& note : GpuNotes(job.args()))
    job.Note({note.flags().begin(), note.flags().end()}, note.message());
}

Patches KernelPatches(const v1::Args& args) {
  if (!UsesReference(args)) return {};
  Patches patches(1);
  patches[0].mutable_reference_kernels();
  return patches;
}

}  // namespace

Feature KernelsFeature() {
  return {.name = "kernels", .level = 0, .check = CheckKernels, .patches = KernelPatches};
}

}  // namespace ballast::features
