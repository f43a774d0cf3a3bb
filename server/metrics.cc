#include "server/metrics.h"

#include "common/job_state.h"
#include "common/metric_family.h"

namespace ballast::server {

using prometheus::Counter;
using prometheus::Gauge;

CoordinatorMetrics::CoordinatorMetrics()
    : jobs_(AddFamily<Gauge>(registry_, "ballast_jobs", "Jobs that are queued or running.")),
      workers_(AddFamily<Gauge>(registry_, "ballast_workers", "Workers that are known.")),
      slots_(AddFamily<Gauge>(registry_, "ballast_slots", "Slots of the connected workers.")),
      ended_(AddFamily<Counter>(registry_, "ballast_jobs_ended_total", "Jobs that have ended.")),
      restarts_(AddFamily<Counter>(registry_, "ballast_job_restarts_total",
                                   "Attempts that failed and were followed by another.")
                    .Add({})),
      calls_(AddFamily<prometheus::Histogram>(registry_, "ballast_rpc_duration_seconds",
                                              "Time to answer a call of the API.")) {
  for (const v1::JobState state :
       {v1::JOB_STATE_SUCCEEDED, v1::JOB_STATE_FAILED, v1::JOB_STATE_CANCELLED}) {
    ended_.Add({{"state", StateWord(state)}});
  }
}

void CoordinatorMetrics::SetJobs(int64_t queued, int64_t running) {
  jobs_.Add({{"state", "queued"}}).Set(static_cast<double>(queued));
  jobs_.Add({{"state", "running"}}).Set(static_cast<double>(running));
}

void CoordinatorMetrics::SetWorkers(std::span<const v1::Worker> workers) {
  double connected = 0;
  double slots = 0;
  double free_slots = 0;
  for (const v1::Worker& worker : workers) {
    if (!worker.connected()) continue;
    ++connected;
    slots += worker.slots();
    free_slots += worker.free_slots();
  }
  workers_.Add({{"state", "connected"}}).Set(connected);
  workers_.Add({{"state", "disconnected"}}).Set(static_cast<double>(workers.size()) - connected);
  slots_.Add({{"state", "free"}}).Set(free_slots);
  slots_.Add({{"state", "used"}}).Set(slots - free_slots);
}

void CoordinatorMetrics::CountOutcome(v1::JobState state) {
  (HasEnded(state) ? ended_.Add({{"state", StateWord(state)}}) : restarts_).Increment();
}

void CoordinatorMetrics::ObserveCall(const std::string& method, double seconds) {
  const prometheus::Histogram::BucketBoundaries bounds = {0.001, 0.005, 0.025, 0.1, 0.5, 2.5};
  calls_.Add({{"method", method}}, bounds).Observe(seconds);
}

}  // namespace ballast::server
