#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/task_queue.h"
#include "worker/agent/coordinator_link.h"
#include "worker/agent/metrics.h"
#include "worker/agent/rank_key.h"
#include "worker/agent/trainer_process.h"

namespace ballast::agent {

// Does what the coordinator says. Destroying it kills its trainers. `Handle` is not thread-safe.
class Agent {
 public:
  Agent(std::string trainer_program, std::string host, v1::Facts machine, CoordinatorLink& link,
        WorkerMetrics& metrics);

  void Handle(const v1::CoordinatorMessage& message);

 private:
  void StartRank(v1::Assignment assignment);
  void Forward(const v1::RankId& id, v1::TrainerReport report) const;
  TrainerProcess* Find(const v1::RankId& id) const;

  const std::string trainer_program_;
  const std::string host_;
  const v1::Facts machine_;
  CoordinatorLink& link_;
  WorkerMetrics& metrics_;
  TaskQueue file_reader_;  // A slow file must not hold up the link.
  std::map<RankKey, std::unique_ptr<TrainerProcess>> trainers_;
};

}  // namespace ballast::agent
