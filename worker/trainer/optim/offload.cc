#include "worker/trainer/optim/offload.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include "layout/scratch.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::optim {

OffloadStream::OffloadStream(at::Device device, int64_t part_elements)
    : device_(device),
      part_elements_(part_elements),
      uploads_(device, "state to the GPU"),
      downloads_(device, "state to the host") {}

void OffloadStream::Run(std::span<const kernels::AdamWTensors> shards, const Update& update) {
  std::vector<Part> parts = CutIntoParts(shards);
  for (size_t i = 0; i < parts.size(); ++i) {
    WaitForDownloads(layout::kOffloadedPartsOnDevice - 2);
    if (i == 0) Upload(parts[i]);
    if (i + 1 < parts.size()) Upload(parts[i + 1]);
    Part& part = leaving_.emplace_back(std::move(parts[i]));
    part.copying.Wait();
    update(part.shards);
    part.copying = downloads_.Push([&part] {
      const tracing::Span span("download");
      for (const auto& [host, device] : part.host_and_device)
        host.copy_(device, /*non_blocking=*/true);
    });
  }
}

void OffloadStream::Finish() {
  WaitForDownloads(0);
  base::WaitFor(device_);
}

// Only a tensor's last shard may end inside a block, so a part is filled in whole ones.
std::vector<OffloadStream::Part> OffloadStream::CutIntoParts(
    std::span<const kernels::AdamWTensors> shards) const {
  std::vector<Part> parts;
  int64_t room = 0;
  for (const kernels::AdamWTensors& shard : shards) {
    for (int64_t begin = 0; begin < shard.gradient.numel();) {
      if (room == 0) {
        parts.emplace_back();
        room = part_elements_;
      }
      const int64_t count = std::min(room, shard.gradient.numel() - begin);
      parts.back().shards.push_back(shard.Narrow(begin, count));
      begin += count;
      room -= layout::RoundUp(count, layout::kBlockElements);
    }
  }
  return parts;
}

// The memory belongs to the current stream, which must wait for the copies before it is freed.
void OffloadStream::Upload(Part& part) {
  for (kernels::AdamWTensors& shard : part.shards) {
    for (at::Tensor* tensor :
         {&shard.weights.master, &shard.weights.residual, &shard.first_moment.values,
          &shard.first_moment.bases, &shard.second_moment.values, &shard.second_moment.bases,
          &shard.ema}) {
      if (!tensor->defined()) continue;
      const at::Tensor on_device = at::empty(tensor->sizes(), tensor->options().device(device_));
      part.host_and_device.emplace_back(std::exchange(*tensor, on_device), on_device);
    }
  }
  part.copying = uploads_.Push([&part] {
    const tracing::Span span("upload");
    for (const auto& [host, device] : part.host_and_device)
      device.copy_(host, /*non_blocking=*/true);
  });
}

void OffloadStream::WaitForDownloads(size_t keep) {
  for (; leaving_.size() > keep; leaving_.pop_front()) leaving_.front().copying.Wait();
}

}  // namespace ballast::optim
