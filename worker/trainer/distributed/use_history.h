#pragma once

#include <compare>
#include <cstddef>
#include <map>
#include <optional>
#include <vector>

namespace ballast::distributed {

// A pass of one micro-batch through one model chunk. Equal passes use their weights in one order.
struct Pass {
  // A backward pass includes any recompute.
  enum class Kind { kForward, kBackward, kEvaluation, kReference };

  Kind kind = Kind::kForward;
  int chunk = 0;

  auto operator<=>(const Pass&) const = default;
};

// Learns the order in which each kind of pass uses buckets, and so knows which come next. That
// order follows from the model alone, so all ranks of a stage learn the same.
class UseHistory {
 public:
  // `next` is the pass that will follow before the weights change, if there is one.
  void BeginPass(Pass pass, std::optional<Pass> next);
  void EndPass();

  // Returns false if that bucket was also the last one used.
  bool Record(int bucket);

  // Whether a pass like the current one has run to its end.
  bool knows_pass() const { return current_ != nullptr && current_->is_complete; }
  // The uses to come in this pass and the next, as far as they are known.
  std::vector<int> Upcoming() const;

 private:
  struct Uses {
    std::vector<int> buckets;
    bool is_complete = false;
  };

  std::map<Pass, Uses> by_pass_;
  Uses* current_ = nullptr;
  const Uses* next_ = nullptr;
  size_t used_ = 0;  // How many of the current pass's uses have happened.
};

}  // namespace ballast::distributed
