#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/system/stopwatch.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/balancer.h"
#include "worker/trainer/loop/report_sink.h"

namespace ballast::trainer {

// Reports memory and the experts' loads (token counts) after each step. Every rank sends what its
// worker exports to Prometheus, and rank 0 also sends what the coordinator's web page draws.
class LoadReporter {
 public:
  LoadReporter(Engine& engine, const Balancer& balancer, const layout::RankGrid& grid,
               ReportSink& sink)
      : engine_(engine), balancer_(balancer), grid_(grid), sink_(sink) {}

  // It also fills in the fields of `step` that describe expert load. The step's iteration and
  // tokens must be set already.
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
  ReportSink& sink_;
  // For each layer and expert, how many steps in a row have routed no token to it.
  std::map<int, std::vector<int>> idle_steps_;
  std::optional<Stopwatch> since_loads_;
};

v1::RankMemory ToProto(const MemoryUse& memory);

}  // namespace ballast::trainer
