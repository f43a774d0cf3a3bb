#pragma once

#include "preflight/roots.h"

namespace ballast::trainer {

// Has the kernel keep this process within the roots, so that a link which is swapped in after the
// job's paths were checked leads nowhere either. Beyond them it can read its libraries and a few
// system files, and it can run no program. Returns false if there are roots and the kernel will
// not, as before Linux 5.19 (Landlock 2). It binds this thread and those that it starts later, so
// call it before any thread that opens a job's files. With `uses_gpu` it also leaves open what CUDA
// and NCCL need.
bool Confine(const preflight::Roots& roots, bool uses_gpu);

}  // namespace ballast::trainer
