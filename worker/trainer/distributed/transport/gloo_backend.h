#pragma once

#include <functional>
#include <string>

#include "worker/trainer/distributed/transport/rendezvous.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// What a group communicates. One that sends only host values needs no NCCL communicator, and so
// takes no GPU memory. One that sends only a GPU's tensors needs none of Gloo's sockets.
enum class Payload { kHostValues, kTensors, kBoth };

// Creates one process group's transports, like `torch.distributed.new_group`. All members pass the
// same `name`, and `index` is the caller's rank in the group. It blocks until all have called it.
using TransportFactory =
    std::function<Transports(const std::string& name, int index, int size, Payload payload)>;

// Connects to the job's TCPStore, which rank 0 hosts, like `init_process_group`. The connection,
// and on rank 0 the store, end with the factory, unless an NCCL group still needs them.
TransportFactory RendezvousOverGloo(const Rendezvous& rendezvous, int rank);

}  // namespace ballast::distributed
