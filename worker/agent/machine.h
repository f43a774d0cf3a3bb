#pragma once

#include <string>

namespace ballast::agent {

// Cores on which this process may run.
int UsableCores();

std::string HostName();

}  // namespace ballast::agent
