#include "server/scheduler/gang.h"

#include <algorithm>
#include <numeric>

namespace ballast::server {
namespace {

int64_t TotalVacancies(const std::vector<int>& vacancies) {
  return std::accumulate(vacancies.begin(), vacancies.end(), int64_t{0});
}

// Places runs of `run` adjacent ranks, each run on one worker, until `workers` has `ranks` entries
// or no run fits. `vacancies` is how many more ranks each worker can take, and is updated.
void PlaceRuns(int run, int ranks, std::vector<int>& vacancies, std::vector<int>& workers) {
  int left = ranks - static_cast<int>(workers.size());
  if (left == 0) return;
  const auto vacancy = [&](int index) { return vacancies[index]; };
  std::vector<int> by_vacancy(vacancies.size());
  std::iota(by_vacancy.begin(), by_vacancy.end(), 0);
  std::ranges::stable_sort(by_vacancy, {}, vacancy);
  while (left > 0 && !by_vacancy.empty() && vacancy(by_vacancy.back()) >= run) {
    // Best fit: take the smallest vacancy that holds all remaining ranks, or else the largest.
    auto chosen = std::ranges::lower_bound(by_vacancy, left, {}, vacancy);
    if (chosen == by_vacancy.end()) --chosen;
    const int taken = std::min(left, vacancy(*chosen) / run * run);
    workers.insert(workers.end(), taken, *chosen);
    vacancies[*chosen] -= taken;
    by_vacancy.erase(chosen);
    left -= taken;
  }
}

}  // namespace

std::vector<int> PlaceGang(const ResourceRequest& request, std::span<const NodeResources> nodes) {
  std::vector<int> on_cpu_workers(nodes.size());
  std::vector<int> on_gpu_workers(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    (nodes[i].gpu_bytes > 0 ? on_gpu_workers : on_cpu_workers)[i] = RanksThatFit(nodes[i], request);
  }
  const int64_t cpu_vacancies = TotalVacancies(on_cpu_workers);
  if (cpu_vacancies + TotalVacancies(on_gpu_workers) < request.ranks) return {};
  const bool uses_cpu_workers = cpu_vacancies > 0;
  const bool uses_gpu_workers = cpu_vacancies < request.ranks;
  std::vector<int> workers;
  // Each run length divides the previous one, so the runs stay aligned with the groups, and a
  // longer run wastes no slot that a shorter one could use.
  for (const int run :
       {std::lcm(request.tensor_parallel * request.context_parallel, request.expert_parallel),
        std::lcm(request.tensor_parallel, request.expert_parallel), request.tensor_parallel,
        std::gcd(request.tensor_parallel, request.expert_parallel), 1}) {
    if (uses_cpu_workers) PlaceRuns(run, request.ranks, on_cpu_workers, workers);
    if (uses_gpu_workers) PlaceRuns(run, request.ranks, on_gpu_workers, workers);
  }
  return workers;
}

}  // namespace ballast::server
