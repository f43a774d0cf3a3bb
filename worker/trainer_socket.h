#pragma once

namespace ballast {

// The file descriptor on which a trainer inherits its end of the socket to its worker.
inline constexpr int kWorkerSocketFd = 3;

}  // namespace ballast
