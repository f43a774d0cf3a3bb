#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

int RanksThatFit(const NodeResources& node, const ResourceRequest& request) {
  const bool on_gpu = request.device == Device::kCuda;
  if (on_gpu && node.gpu_bytes < std::max<int64_t>(1, request.bytes_per_rank)) return 0;
  const int64_t bytes = on_gpu ? request.host_bytes_beside_gpu : request.bytes_per_rank;
  const int64_t by_memory = bytes > 0 ? node.free.bytes / bytes : node.free.slots;
  return static_cast<int>(std::max<int64_t>(0, std::min<int64_t>(node.free.slots, by_memory)));
}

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

Capacity::Capacity(std::span<const NodeResources> nodes, Resources NodeResources::* which,
                   Scope scope) {
  for (const NodeResources& node : nodes) {
    const Resources& resources = node.*which;
    if (resources.slots <= 0 || scope == (node.gpu_bytes > 0 ? Scope::kCpuWorkers : Scope::kGpus)) {
      continue;
    }
    slots_ += resources.slots;
    if (scope == Scope::kGpus) gpu_nodes_.push_back({resources, resources, node.gpu_bytes});
    const int64_t bytes =
        scope == Scope::kGpus ? node.gpu_bytes : std::max<int64_t>(0, resources.bytes);
    next_splits_.push_back(
        {.worker = {resources.slots, bytes}, .is_shared = scope != Scope::kGpus});
  }
  std::ranges::make_heap(next_splits_, {}, &Split::share);
}

int64_t Capacity::MaxBytesPerRank(int ranks) const {
  if (ranks < 1 || ranks > slots_) return 0;
  while (std::ssize(shares_) < ranks) {
    std::ranges::pop_heap(next_splits_, {}, &Split::share);
    Split& best = next_splits_.back();
    shares_.push_back(best.share());
    if (best.ranks == best.worker.slots) {
      next_splits_.pop_back();
    } else {
      ++best.ranks;
      std::ranges::push_heap(next_splits_, {}, &Split::share);
    }
  }
  return shares_[ranks - 1];
}

bool Capacity::CanFit(const ResourceRequest& request) const {
  if (!HasMemoryFor(request)) return false;
  if (request.device != Device::kCuda) return true;
  const auto [vacancies, is_new] =
      gpu_vacancies_.try_emplace({request.bytes_per_rank, request.host_bytes_beside_gpu});
  for (size_t i = 0; is_new && i < gpu_nodes_.size(); ++i)
    vacancies->second += RanksThatFit(gpu_nodes_[i], request);
  return request.ranks <= vacancies->second;
}

ClusterCapacity::ClusterCapacity(std::span<const NodeResources> nodes,
                                 Resources NodeResources::* which)
    : hosts(nodes, which),
      cpu_workers(nodes, which, Capacity::Scope::kCpuWorkers),
      gpus(nodes, which, Capacity::Scope::kGpus) {}

ResourceRequest ChooseDevice(ResourceRequest request, const ClusterCapacity& total) {
  if (request.device != Device::kAny) return request;
  ResourceRequest on_gpus = request;
  on_gpus.device = Device::kCuda;
  on_gpus.bytes_per_rank = request.gpu_bytes;
  if (total.gpus.CanFit(on_gpus)) return on_gpus;
  request.device = Device::kCpu;
  return request;
}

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
       {std::lcm(request.tensor_parallel, request.expert_parallel), request.tensor_parallel,
        std::gcd(request.tensor_parallel, request.expert_parallel), 1}) {
    if (uses_cpu_workers) PlaceRuns(run, request.ranks, on_cpu_workers, workers);
    if (uses_gpu_workers) PlaceRuns(run, request.ranks, on_gpu_workers, workers);
  }
  return workers;
}

std::string ExplainInsufficientCapacity(const ResourceRequest& request, const Capacity& total,
                                        const Capacity& free) {
  const bool on_gpus = request.device == Device::kCuda;
  const char* unit = on_gpus ? "GPU" : "slot";
  const int ranks = request.ranks;
  if (const int64_t slots = total.slots(); slots < ranks) {
    return absl::StrFormat(
        "Lacks %s: it needs %d, and %s. %s", Plural(ranks - slots, unit), ranks,
        on_gpus && slots == 0 ? "no worker has one" : absl::StrFormat("the workers have %d", slots),
        on_gpus ? "Start workers that have GPUs, or run the job with --device cpu."
                : "Start more workers.");
  }
  const std::string host_bytes = FormatBytes(request.host_bytes_beside_gpu);
  if (total.HasMemoryFor(request) && !total.CanFit(request)) {
    return absl::StrFormat(
        "Lacks host memory: each rank needs %s beside its GPU. Give the workers more --memory, or "
        "use more ranks.",
        host_bytes);
  }
  if (free.slots() < ranks) {
    return absl::StrFormat("Waits for a free %s: it needs %d, and other jobs leave %d.", unit,
                           ranks, free.slots());
  }
  if (free.CanFit(request)) return "";
  if (free.HasMemoryFor(request)) {
    return absl::StrFormat(
        "Waits for host memory that other jobs hold: it needs %s beside each GPU.", host_bytes);
  }
  return absl::StrFormat("Waits for %s that other jobs hold: it needs %s %s.",
                         on_gpus ? "larger GPUs" : "memory", FormatBytes(request.bytes_per_rank),
                         on_gpus ? "on each" : "for each rank");
}

}  // namespace ballast::server
