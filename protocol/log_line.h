#pragma once

#include <string_view>

#include "ballast/v1/event.pb.h"

namespace ballast {

// A line for a job's log, stamped now. The text is made printable and cut to 16 KiB.
v1::Event LogEvent(std::string_view text);

}  // namespace ballast
