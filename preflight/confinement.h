#pragma once

#include "preflight/roots.h"

namespace ballast::preflight {

// Sandboxes this process with Landlock, so that it can write only under the worker's `--root`
// folders, even through a symbolic link that is swapped in after the job's paths were checked.
// Beyond them it can read its libraries and a few system files, and it can run no program. With
// `uses_gpu` it also leaves open what CUDA and NCCL need.
//
// It binds this thread and those that it starts later, so call it before any thread that opens a
// job's files. Returns false if there are roots and Linux is older than 5.19 (Landlock 2).
bool Confine(const Roots& roots, bool uses_gpu);

}  // namespace ballast::preflight
