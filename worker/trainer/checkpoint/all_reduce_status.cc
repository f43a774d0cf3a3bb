#include "worker/trainer/checkpoint/all_reduce_status.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace ballast::checkpoint {

absl::Status AllReduceStatus(const distributed::ProcessGroup& group, const absl::Status& local,
                             bool name_rank) {
  using Code = absl::StatusCode;
  const std::vector<Code> codes = group.AllGatherValues<Code>({local.code()});
  const auto worst = std::ranges::max_element(codes, {}, [](Code code) {
    return code == Code::kOk ? 0 : code == Code::kDataLoss ? 1 : 2;
  });
  if (*worst == Code::kOk) return absl::OkStatus();
  const auto rank = static_cast<int>(worst - codes.begin());
  const std::string message = group.Broadcast(rank, std::string(local.message()));
  return {*worst, name_rank ? absl::StrCat("rank ", rank, ": ", message) : message};
}

}  // namespace ballast::checkpoint
