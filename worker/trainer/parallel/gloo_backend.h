#pragma once

#include <functional>
#include <string>

#include "worker/trainer/parallel/meeting.h"
#include "worker/trainer/parallel/transport.h"

namespace ballast::parallel {

// A group that carries only the host's numbers needs no NCCL, and none of a GPU's memory.
enum class Carries { kNumbers, kTensors };

// Opens transports among the ranks that met. All of a group's members pass the same name.
using TransportFactory =
    std::function<Transports(const std::string& name, int index, int size, Carries carries)>;

TransportFactory MeetOverGloo(const Meeting& meeting, int rank);

}  // namespace ballast::parallel
