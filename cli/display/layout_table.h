#pragma once

#include <span>
#include <string>

#include "ballast/v1/layouts.pb.h"

namespace ballast::cli {

// Prints a row for each layout, and then each one's flags.
void PrintLayouts(std::span<const v1::RankedLayout> layouts);

// Formats a step's time with three digits, such as "12.3 s" or "450 ms".
std::string StepTimeText(double seconds);

}  // namespace ballast::cli
