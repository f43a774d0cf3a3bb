#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/coordinator.pb.h"
#include "cli/client/client.h"
#include "common/process/subprocess.h"

namespace ballast::cli {

// A private coordinator and workers on loopback. They are the ordinary daemons, as child processes,
// and end with this object or with the thread that made it.
class LocalCluster {
 public:
  // If `job_saves`, the destructor waits for the job's last checkpoint, unless Ctrl-C is pressed.
  explicit LocalCluster(bool job_saves) : job_saves_(job_saves) {}
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  ~LocalCluster();

  // Returns once the workers have joined. They share this machine evenly among the plan's ranks,
  // but offer at least what it needs: the caller has decided that the job fits. Each rank gets a
  // GPU of `gpu_bytes`, unless that is 0.
  absl::Status Start(const v1::Plan& plan, int64_t gpu_bytes);

  // A folder that is removed with this object.
  const std::filesystem::path& state_dir() const { return state_dir_; }
  const v1::Listening& coordinator() const { return coordinator_; }
  const std::vector<std::string>& worker_addresses() const { return worker_addresses_; }

  const Client& client() const { return *client_; }

  // An error if the coordinator has lost a worker, for which a job would wait for ever.
  absl::Status CheckWorkers() const;

 private:
  absl::StatusOr<v1::Listening> StartDaemon(std::vector<std::string> arguments);

  bool job_saves_;
  std::filesystem::path state_dir_;
  v1::Listening coordinator_;
  std::optional<Client> client_;
  std::vector<std::string> worker_addresses_;
  std::vector<std::unique_ptr<Subprocess>> daemons_;  // The coordinator is first.
};

}  // namespace ballast::cli
