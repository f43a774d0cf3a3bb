#include "worker/trainer/model/moe/all_to_all_dispatch.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>
#include <utility>

#include "layout/range.h"
#include "worker/trainer/kernels/permute.h"

namespace ballast::model {
namespace {

int64_t Total(const std::vector<int64_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

// Rows that are being received.
class Incoming {
 public:
  Incoming() = default;
  Incoming(const distributed::ProcessGroup& group, const Splits& splits, const at::Tensor& outgoing)
      : rows_(at::empty({Total(splits.from), outgoing.size(1)}, outgoing.options())),
        wait_(group.StartBatchSendRecv(ByPeer(outgoing, splits.to), ByPeer(rows_, splits.from))) {}

  at::Tensor Wait() {
    std::exchange(wait_, {})();
    return std::exchange(rows_, {});
  }

 private:
  static std::vector<distributed::Transfer> ByPeer(const at::Tensor& rows,
                                                   const std::vector<int64_t>& counts) {
    std::vector<distributed::Transfer> transfers;
    for (int peer = 0; at::Tensor& own : rows.split_with_sizes(counts))
      transfers.push_back({peer++, std::move(own)});
    return transfers;
  }

  at::Tensor rows_;
  distributed::Completion wait_;
};

// A message's row is a token's hidden state, and then a trailer of fp32 values. Both start at
// multiples of 16 bytes, which a GPU's kernels need for their full speed.
class MessageFormat {
 public:
  MessageFormat(const at::Tensor& hidden, int64_t trailer_values)
      : options_(hidden.options()),
        hidden_(hidden.size(1)),
        trailer_(trailer_values),
        trailer_start_(layout::RoundUp(hidden_ * hidden.element_size(), kAlignment) / 4),
        width_(4 * (trailer_start_ + layout::RoundUp(trailer_, kAlignment / 4)) /
               hidden.element_size()) {}

  at::Tensor Empty(int64_t rows) const { return at::empty({rows, width_}, options_); }
  at::Tensor Hidden(const at::Tensor& message) const { return message.narrow(1, 0, hidden_); }
  at::Tensor Trailer(const at::Tensor& message) const {
    return message.view(at::kFloat).narrow(1, trailer_start_, trailer_);
  }

 private:
  static constexpr int64_t kAlignment = 16;

  at::TensorOptions options_;
  int64_t hidden_, trailer_, trailer_start_, width_;
};

// The way out, which both kinds of return share. The trailer has a token's destinations and
// weights.
class AllToAllDispatch : public Dispatch {
 public:
  AllToAllDispatch(const distributed::ProcessGroup& group, AllToAllPlan plan,
                   const at::Tensor& hidden, const at::Tensor& weights)
      : group_(group), plan_(std::move(plan)), format_(hidden, 2 * weights.size(1)) {
    const at::Tensor message = format_.Empty(Total(plan_.tokens.to));
    kernels::Permute(hidden, plan_.message_row_of, {}, format_.Hidden(message));
    kernels::Permute(at::cat({plan_.destinations.to(at::kFloat), weights}, 1), plan_.message_row_of,
                     {}, format_.Trailer(message));
    incoming_ = {group_, plan_.tokens, message};
  }

  const ExpertBatch& WaitForTokens() override {
    plan_.destinations.reset();
    const at::Tensor message = incoming_.Wait();
    const std::vector<at::Tensor> trailer = format_.Trailer(message).chunk(2, 1);
    // Other ranks' pairs fall outside the groups.
    const at::Tensor slots = trailer[0].to(at::kLong).contiguous() - group_.index() * plan_.slots;
    const kernels::Permutation sorted = kernels::SortByGroup(slots, plan_.slots);
    batch_ = {format_.Hidden(message),
              trailer[1].contiguous(),
              {sorted.row_of, kernels::RowGroups(sorted.groups.ends(), plan_.slot_ends)},
              plan_.slot_ends.back()};
    return batch_;
  }

 protected:
  // [local_tokens, hidden] -> a row for each token that this rank received.
  at::Tensor SendToExperts(const at::Tensor& by_token) const {
    const at::Tensor message =
        at::empty({Total(plan_.tokens.to), by_token.size(1)}, by_token.options());
    kernels::Permute(by_token, plan_.message_row_of, {}, message);
    return Incoming(group_, plan_.tokens, message).Wait();
  }

  const distributed::ProcessGroup& group_;
  AllToAllPlan plan_;
  MessageFormat format_;
  Incoming incoming_;
  ExpertBatch batch_;
};

// The experts' rank sums each token's outputs, and keeps them for the weights' gradient. That
// returns in the trailer of the token's gradient.
class SummedDispatch final : public AllToAllDispatch {
 public:
  SummedDispatch(const distributed::ProcessGroup& group, AllToAllPlan plan,
                 const at::Tensor& hidden, const at::Tensor& weights)
      : AllToAllDispatch(group, std::move(plan), hidden, weights),
        return_format_(hidden, weights.size(1)) {}

  at::Tensor Combine(at::Tensor outputs) override {
    outputs_ = std::move(outputs);
    const at::Tensor sums = Combined(outputs_, batch_.permutation.row_of, batch_.weights);
    return Combined(Incoming(group_, plan_.tokens.Reversed(), sums).Wait(), plan_.message_row_of,
                    {});
  }

  at::Tensor CombineBackward(const at::Tensor& gradient) override {
    const at::Tensor received = SendToExperts(gradient);
    weight_gradient_ = kernels::RowDots(outputs_, batch_.permutation.row_of, received);
    outputs_.reset();
    return batch_.Permuted(received, batch_.weights);
  }

  void StartReturningGradients(at::Tensor input_gradient) override {
    const at::Tensor message = return_format_.Empty(batch_.tokens.size(0));
    kernels::Combine(input_gradient, batch_.permutation.row_of, {}, return_format_.Hidden(message));
    return_format_.Trailer(message).copy_(weight_gradient_);
    input_gradient.reset();
    batch_ = {};
    incoming_ = {group_, plan_.tokens.Reversed(), message};
  }

  Gradients WaitForGradients() override {
    const at::Tensor message = incoming_.Wait();
    return {Combined(return_format_.Hidden(message), plan_.message_row_of, {}),
            Combined(return_format_.Trailer(message), plan_.message_row_of, {})};
  }

 private:
  MessageFormat return_format_;
  at::Tensor outputs_;
  at::Tensor weight_gradient_;
};

// Each pair's row returns to the token's rank, which sums them in the order of the token's choices.
class UnsummedDispatch final : public AllToAllDispatch {
 public:
  UnsummedDispatch(const distributed::ProcessGroup& group, AllToAllPlan plan,
                   const at::Tensor& hidden, const at::Tensor& weights)
      : AllToAllDispatch(group, std::move(plan), hidden, weights),
        weights_(weights),
        returned_row_of_(
            kernels::SortByGroup(plan_.destinations.div(plan_.slots, "trunc"), group.size())
                .row_of) {}

  at::Tensor Combine(at::Tensor outputs) override {
    outputs_ = StartReturning(std::move(outputs)).Wait();
    return Combined(outputs_, returned_row_of_, weights_);
  }

  at::Tensor CombineBackward(const at::Tensor& gradient) override {
    weight_gradient_ = kernels::RowDots(outputs_, returned_row_of_, gradient);
    outputs_.reset();
    return batch_.Permuted(SendToExperts(gradient), batch_.weights);
  }

  void StartReturningGradients(at::Tensor input_gradient) override {
    incoming_ = StartReturning(std::move(input_gradient));
    batch_ = {};
  }

  Gradients WaitForGradients() override {
    return {Combined(incoming_.Wait(), returned_row_of_, {}), weight_gradient_};
  }

 private:
  // The rows leave in the order of their pairs: by source rank, token and choice.
  Incoming StartReturning(at::Tensor rows) const {
    const at::Tensor& row_of = batch_.permutation.row_of;
    rows = rows.index_select(0, row_of.masked_select(row_of >= 0));
    return {group_, plan_.pairs.Reversed(), rows};
  }

  at::Tensor weights_;
  at::Tensor returned_row_of_;  // [local_tokens, top_k]
  at::Tensor outputs_;
  at::Tensor weight_gradient_;
};

}  // namespace

std::unique_ptr<Dispatch> StartAllToAllDispatch(const distributed::ProcessGroup& group,
                                                AllToAllPlan plan, const at::Tensor& hidden,
                                                const at::Tensor& weights) {
  if (hidden.is_cpu())
    return std::make_unique<UnsummedDispatch>(group, std::move(plan), hidden, weights);
  return std::make_unique<SummedDispatch>(group, std::move(plan), hidden, weights);
}

}  // namespace ballast::model
