#pragma once

#include <span>

#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// As a table, or as one JSON line each.
void PrintJobs(std::span<const v1::Job> jobs, bool json);

}  // namespace ballast::cli
