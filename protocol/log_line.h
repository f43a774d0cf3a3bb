#pragma once

#include <string_view>

#include "ballast/v1/event.pb.h"

namespace ballast {

// Makes an event for a job's log, with the current time. The text is made printable and cut to 16
// KiB.
v1::Event LogEvent(std::string_view text);

}  // namespace ballast
