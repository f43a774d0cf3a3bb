#include "worker/trainer/checkpoint/all_reduce_status.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace ballast::checkpoint {

absl::Status AllReduceStatus(const distributed::TreeGroup& group, const absl::Status& local,
                             bool name_rank) {
  using Code = absl::StatusCode;
  // A status travels as its code in one byte, and then its message.
  const auto code_of = [](const std::string& text) { return static_cast<Code>(text.front()); };
  const auto gravity = [&](const std::string& text) {
    return code_of(text) == Code::kOk ? 0 : code_of(text) == Code::kDataLoss ? 1 : 2;
  };
  const std::string own =
      absl::StrCat(std::string(1, static_cast<char>(local.code())),
                   name_rank ? absl::StrCat("rank ", group.index(), ": ") : "", local.message());
  const std::string worst =
      group.Broadcast(group.Reduce(own, [&](std::string& lower, const std::string& higher) {
        if (gravity(higher) > gravity(lower)) lower = higher;
      }));
  return {code_of(worst), worst.substr(1)};
}

}  // namespace ballast::checkpoint
