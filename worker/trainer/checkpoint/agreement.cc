#include "worker/trainer/checkpoint/agreement.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace ballast::checkpoint {

absl::Status Agree(const distributed::ProcessGroup& group, const absl::Status& own,
                   bool name_rank) {
  using Code = absl::StatusCode;
  const std::vector<Code> codes = group.AllGatherValues<Code>({own.code()});
  const auto worst = std::ranges::max_element(codes, {}, [](Code code) {
    return code == Code::kOk ? 0 : code == Code::kDataLoss ? 1 : 2;
  });
  if (*worst == Code::kOk) return absl::OkStatus();
  const auto rank = static_cast<int>(worst - codes.begin());
  const std::string message = group.Broadcast(rank, std::string(own.message()));
  return {*worst, name_rank ? absl::StrCat("rank ", rank, ": ", message) : message};
}

}  // namespace ballast::checkpoint
