#pragma once

#include <functional>
#include <string>

#include "worker/trainer/distributed/transport/rendezvous.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// What a group communicates. One that sends only host values needs no NCCL communicator, and so
// takes no GPU memory.
enum class Payload { kHostValues, kTensors };

// Creates one process group's transports, like `torch.distributed.new_group`. All members pass the
// same `name`, and `index` is the caller's rank in the group. It blocks until all have called it.
using TransportFactory =
    std::function<Transports(const std::string& name, int index, int size, Payload payload)>;

// Connects to the job's TCPStore, which rank 0 hosts, like `init_process_group`.
TransportFactory RendezvousOverGloo(const Rendezvous& rendezvous, int rank);

}  // namespace ballast::distributed
