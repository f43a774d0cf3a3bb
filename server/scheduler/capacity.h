#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

// What workers have, what a job needs, and whether one holds the other. A slot is a worker's place
// for one rank.
namespace ballast::server {

struct Resources {
  int slots = 0;
  int64_t bytes = 0;  // Host memory, which the slots share.
};

// One worker's resources, in total and net of the ranks that run there.
struct NodeResources {
  Resources total;
  Resources free;
  // The memory of the GPU that each slot has to itself, or 0 for a worker without GPUs.
  int64_t gpu_bytes = 0;
};

enum class Device { kCpu, kCuda, kAny };

// The resources that a job needs. All of its ranks start together, or none does.
struct ResourceRequest {
  int ranks = 0;
  // GPU memory if `device` is `kCuda`, and host memory otherwise.
  int64_t bytes_per_rank = 0;
  // Tensor- and expert-parallel groups are runs of adjacent ranks. They communicate in every layer,
  // so each group should be on one worker.
  int tensor_parallel = 1;
  int expert_parallel = 1;
  Device device = Device::kCpu;
  // On a GPU: what `bytes_per_rank` becomes if `kAny` takes one, and each rank's host memory.
  int64_t gpu_bytes = bytes_per_rank;
  int64_t host_bytes_beside_gpu = 0;
  // So many adjacent tensor-parallel groups should be on one worker too, if they can.
  int context_parallel = 1;

  int64_t host_bytes() const {
    return device == Device::kCuda ? host_bytes_beside_gpu : bytes_per_rank;
  }
};

// How many of the job's ranks the worker's free resources hold.
int RanksThatFit(const NodeResources& node, const ResourceRequest& request);

// Answers whether a job fits on a set of workers. Answers are cached, so a repeated query takes no
// longer for more workers. Not thread-safe.
class Capacity {
 public:
  // Which workers count. `kGpus` counts GPU memory, and the others count host memory.
  enum class Scope { kAllHosts, kCpuWorkers, kGpus };

  Capacity() = default;
  // `which` selects the workers' total or free resources.
  Capacity(std::span<const NodeResources> nodes, Resources NodeResources::* which,
           Scope scope = Scope::kAllHosts);

  int64_t slots() const { return slots_; }
  // The most memory that each of `ranks` ranks could have, or 0 if there are too few slots.
  int64_t MaxBytesPerRank(int ranks) const;
  // Whether there are enough slots with `bytes_per_rank`.
  bool HasMemoryFor(const ResourceRequest& request) const {
    return request.ranks <= slots_ && request.bytes_per_rank <= MaxBytesPerRank(request.ranks);
  }
  // Whether ranks on GPUs would also get their host memory.
  bool CanFit(const ResourceRequest& request) const;

 private:
  // A worker's memory, divided evenly among `ranks` ranks.
  struct Split {
    Resources worker;
    int ranks = 1;
    bool is_shared = true;  // False for GPUs, of which each rank has its own.

    int64_t share() const { return is_shared ? worker.bytes / ranks : worker.bytes; }
  };

  int64_t slots_ = 0;
  // Ranks are assigned greedily, each to the worker where it gets the most memory. `shares_[i]` is
  // what rank `i` gets, so it is in descending order. `next_splits_` is a max-heap of what each
  // worker would give one more rank.
  mutable std::vector<int64_t> shares_;
  mutable std::vector<Split> next_splits_;
  // Under `kGpus`: the workers, with the chosen resources as free, and how many ranks fit on them
  // for each GPU and host memory that was asked for.
  std::vector<NodeResources> gpu_nodes_;
  mutable std::map<std::pair<int64_t, int64_t>, int64_t> gpu_vacancies_;
};

// The capacity of one set of workers, for each kind of job.
struct ClusterCapacity {
  ClusterCapacity() = default;
  ClusterCapacity(std::span<const NodeResources> nodes, Resources NodeResources::* which);

  // `request` must have been through `OnDevice`.
  const Capacity& For(const ResourceRequest& request) const {
    return request.device == Device::kCuda ? gpus : hosts;
  }

  Capacity hosts;  // The host memory of all workers, since a CPU job may run on any of them.
  Capacity cpu_workers;
  Capacity gpus;
};

// The request as it is on that device, which must be its own unless that is `kAny`.
ResourceRequest OnDevice(ResourceRequest request, Device device);

// Resolves `Device::kAny`. A job takes the GPUs if one of its sizes would fit on them with nothing
// else running.
Device ChooseDevice(std::span<const ResourceRequest> sizes, const ClusterCapacity& total);

}  // namespace ballast::server
