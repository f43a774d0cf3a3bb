#include "server/coordinator/job_sizes.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "plan/read.h"
#include "protocol/device.h"

namespace ballast::server {
namespace {

v1::JobRecord::Size SizeOf(const v1::Plan& plan) {
  v1::JobRecord::Size size;
  size.set_ranks(plan.world_size());
  size.set_expert_ranks(plan::GridOf(plan).expert_parallel);
  size.set_peak_bytes(plan.memory().peak_bytes());
  size.set_gpu_peak_bytes(plan.gpu_memory().peak_bytes());
  size.set_gpu_host_bytes(plan.gpu_memory().host_bytes());
  return size;
}

// `Size` is the record itself for the full size, which has the same fields.
template <typename Size>
ResourceRequest RequestOf(int ranks, const Size& size, const v1::JobRecord& record) {
  ResourceRequest request{ranks, size.peak_bytes(), std::max(1, record.tensor_ranks()),
                          std::max(1, size.expert_ranks()), Device::kAny};
  request.context_parallel =
      std::gcd(std::max(1, record.context_ranks()), ranks / request.tensor_parallel);
  if (size.gpu_peak_bytes() > 0) request.gpu_bytes = size.gpu_peak_bytes();
  request.host_bytes_beside_gpu = size.gpu_host_bytes();
  const std::string& device = record.job().device();
  if (device.empty()) return request;
  return OnDevice(request, device == kCudaDevice ? Device::kCuda : Device::kCpu);
}

}  // namespace

void RecordSizes(const v1::Plan& plan, v1::JobRecord& record) {
  const v1::JobRecord::Size full = SizeOf(plan);
  record.mutable_job()->set_world_size(full.ranks());
  record.set_tensor_ranks(plan::GridOf(plan).tensor_parallel);
  record.set_context_ranks(plan::GridOf(plan).context_parallel);
  record.set_expert_ranks(full.expert_ranks());
  record.set_peak_bytes(full.peak_bytes());
  record.set_gpu_peak_bytes(full.gpu_peak_bytes());
  record.set_gpu_host_bytes(full.gpu_host_bytes());
  record.clear_smaller_sizes();
  for (const v1::Plan& smaller : plan.smaller_plans())
    *record.add_smaller_sizes() = SizeOf(smaller);
}

std::vector<ResourceRequest> SizesOf(const v1::JobRecord& record) {
  std::vector<ResourceRequest> sizes = {RequestOf(record.job().world_size(), record, record)};
  for (const v1::JobRecord::Size& size : record.smaller_sizes())
    sizes.push_back(RequestOf(size.ranks(), size, record));
  return sizes;
}

int64_t HostBytesPerRank(const v1::JobRecord& record) {
  const std::vector<ResourceRequest> sizes = SizesOf(record);
  const auto found = std::ranges::find(sizes, record.job().ranks(), &ResourceRequest::ranks);
  return (found == sizes.end() ? sizes.front() : *found).host_bytes();
}

v1::Plan PlanForRanks(v1::Plan plan, int ranks) {
  const auto smaller = std::ranges::find(plan.smaller_plans(), ranks, &v1::Plan::world_size);
  if (smaller != plan.smaller_plans().end()) return *smaller;
  plan.clear_smaller_plans();
  return plan;
}

}  // namespace ballast::server
