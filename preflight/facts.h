#pragma once

#include "ballast/v1/plan.pb.h"
#include "ballast/v1/worker_link.pb.h"
#include "preflight/roots.h"

namespace ballast::preflight {

// What it means if a job's file is not on this machine: an error on a worker, but only an unknown
// fact on a client, which need not have the file.
enum class MissingFiles { kError, kUnknown };

// Reads what `features::Resolve` needs to know of the files that a job's effective flags name. The
// job may be invalid, and what its flags leave unclear stays unknown. The caller checks those
// against `roots`; the paths that `load` supplies are checked here.
v1::Facts ReadFacts(const v1::Args& given, MissingFiles missing, const Roots& roots = {});

// A worker's preflight check. It confines the calling process to the request's roots for good, so
// it belongs in a process of its own.
v1::Facts ReadFactsConfined(const v1::CheckRequest& request);

}  // namespace ballast::preflight
