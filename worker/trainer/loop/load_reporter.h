#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/system/stopwatch.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/balancer.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// Turns each step's counts into this rank's metrics, and on rank 0 into the page's loads.
class LoadReporter {
 public:
  LoadReporter(Engine& engine, const Balancer& balancer, const layout::RankGrid& grid,
               WorkerLink& link)
      : engine_(engine), balancer_(balancer), grid_(grid), link_(link) {}

  // Also fills in the step's fields about load. Its iteration and tokens must be set.
  void Report(const StepResult& result, bool is_last, v1::StepEvent& step);

 private:
  v1::LayerBalance BalanceOf(const LayerLoad& load);
  void SendMetrics(const StepResult& result, const std::vector<v1::LayerBalance>& balances,
                   int64_t step_tokens) const;
  void SendLoads(const StepResult& result, const std::vector<v1::LayerBalance>& balances,
                 int64_t iteration) const;

  Engine& engine_;
  const Balancer& balancer_;
  layout::RankGrid grid_;
  WorkerLink& link_;
  std::map<int, std::vector<int>> idle_steps_;  // By layer and expert.
  std::optional<Stopwatch> since_loads_;
};

v1::RankMemory ToProto(const MemoryUse& memory);

}  // namespace ballast::trainer
