#include "worker/trainer/kernels/args/row_groups.h"

#include <span>

namespace ballast::kernels {

layout::Range RowGroups::operator[](int64_t group) const {
  if (host_ends_.empty()) {
    const at::Tensor on_host = ends_.cpu();
    const std::span values(on_host.const_data_ptr<int32_t>(), on_host.numel());
    host_ends_.assign(values.begin(), values.end());
  }
  return {group == 0 ? 0 : host_ends_[group - 1], host_ends_[group]};
}

}  // namespace ballast::kernels
