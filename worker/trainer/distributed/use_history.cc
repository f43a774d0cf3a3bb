#include "worker/trainer/distributed/use_history.h"

#include <c10/util/Exception.h>

namespace ballast::distributed {

void UseHistory::BeginPass(Pass pass, std::optional<Pass> next) {
  EndPass();
  current_ = &by_pass_[pass];
  next_ = next ? &by_pass_[*next] : nullptr;
}

void UseHistory::EndPass() {
  if (current_ != nullptr) current_->is_complete = true;
  current_ = nullptr;
  used_ = 0;
}

bool UseHistory::Record(int bucket) {
  TORCH_CHECK(current_ != nullptr, "A sharded weight was used outside a pass");
  std::vector<int>& buckets = current_->buckets;
  if (used_ > 0 && buckets[used_ - 1] == bucket) return false;
  if (used_ == buckets.size() || buckets[used_] != bucket) {
    buckets.resize(used_);
    buckets.push_back(bucket);
    current_->is_complete = false;
  }
  ++used_;
  return true;
}

std::vector<int> UseHistory::Upcoming() const {
  if (!knows_pass()) return {};
  std::vector<int> upcoming(current_->buckets.begin() + static_cast<std::ptrdiff_t>(used_),
                            current_->buckets.end());
  if (next_ != nullptr)
    upcoming.insert(upcoming.end(), next_->buckets.begin(), next_->buckets.end());
  return upcoming;
}

}  // namespace ballast::distributed
