#pragma once

#include <span>

#include "ballast/v1/event.pb.h"

namespace ballast::cli {

// Prints the jobs as a table, or as one line of JSON each.
void PrintJobs(std::span<const v1::Job> jobs, bool json);

}  // namespace ballast::cli
