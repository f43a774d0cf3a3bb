#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "worker/trainer/parallel/transport.h"

namespace ballast::parallel {

struct Endpoint {
  std::string host;
  int port = 0;
};

// How the ranks of one attempt find each other. Rank 0 calls `announce`, and the others `await`.
struct Meeting {
  std::string host;  // This rank listens there and nowhere else.
  std::chrono::milliseconds timeout{};
  std::function<void(const Endpoint&)> announce;
  std::function<Endpoint()> await;
};

// Opens transports among the ranks that met. All of a group's members pass the same name.
using TransportFactory =
    std::function<std::unique_ptr<Transport>(const std::string& name, int index, int size)>;

TransportFactory MeetOverGloo(const Meeting& meeting, int rank);

}  // namespace ballast::parallel
