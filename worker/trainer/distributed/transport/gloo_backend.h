#pragma once

#include <functional>
#include <string>

#include "worker/trainer/distributed/transport/rendezvous.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// A group that carries only the host's numbers needs no NCCL, and none of a GPU's memory.
enum class Carries { kNumbers, kTensors };

// Opens transports among the ranks that met. All of a group's members pass the same name.
using TransportFactory =
    std::function<Transports(const std::string& name, int index, int size, Carries carries)>;

TransportFactory RendezvousOverGloo(const Rendezvous& rendezvous, int rank);

}  // namespace ballast::distributed
