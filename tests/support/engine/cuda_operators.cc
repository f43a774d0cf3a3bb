#include "tests/support/engine/cuda_operators.h"

#include <array>
#include <cmath>
#include <limits>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

namespace ballast::simulated {
namespace {

using Results = std::vector<c10::IValue>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

at::Tensor TensorIn(const OperatorCall& call, const char* name) {
  const c10::IValue& value = call.arguments.at(name);
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

bool IsHopperClass(const OperatorCall& call) {
  return call.compute_capability / 10 == 9 || call.compute_capability / 10 == 10;
}

// The last two dimensions are a matrix with one stride of 1, and all else is a multiple of 16
// bytes.
void CheckAlignment(const at::Tensor& tensor) {
  TORCH_CHECK(reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 16 == 0,
              "An operand is not aligned");
  TORCH_CHECK(tensor.stride(-1) == 1 || tensor.stride(-2) == 1, "An operand has no stride of 1");
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    TORCH_CHECK(tensor.size(dim) == 1 || tensor.stride(dim) == 1 ||
                    tensor.stride(dim) * tensor.element_size() % 16 == 0,
                "An operand has the strides ", tensor.strides());
  }
}

Results GroupedMm(const OperatorCall& call) {
  const at::Tensor left = TensorIn(call, "self");
  const at::Tensor right = TensorIn(call, "mat2");
  const at::Tensor ends = TensorIn(call, "offs");
  TORCH_CHECK(IsHopperClass(call) && left.scalar_type() == at::kBFloat16 &&
                  right.scalar_type() == at::kBFloat16,
              "_grouped_mm would copy its offsets to the host and loop");
  TORCH_CHECK(!TensorIn(call, "bias").defined() && call.arguments.at("out_dtype").isNone(),
              "_grouped_mm has no bias and no other type");
  TORCH_CHECK(ends.scalar_type() == at::kInt && ends.dim() == 1 && ends.numel() < 1024 &&
              left.dim() == 2 && left.numel() > 0);
  CheckAlignment(left);
  CheckAlignment(right);
  const bool splits_rows = right.dim() == 3;
  TORCH_CHECK(!splits_rows || right.size(0) == ends.numel(),
              "_grouped_mm needs a matrix for each group");
  const bool ragged_is_contiguous =
      splits_rows ? left.stride(0) == 1 : left.stride(1) == 1 || right.stride(0) == 1;
  at::Tensor out =
      splits_rows ? at::full({left.size(0), right.size(2)}, kNan, left.options())
                  : at::full({ends.numel(), left.size(0), right.size(1)}, kNan, left.options());
  for (int64_t group = 0, begin = 0; group < ends.numel(); ++group) {
    const int64_t count = ends[group].item<int64_t>() - begin;
    TORCH_CHECK(count >= 0 && (!ragged_is_contiguous || count % 8 == 0),
                "_grouped_mm got a group of ", count);
    if (splits_rows) {
      out.narrow(0, begin, count)
          .copy_(left.narrow(0, begin, count).to(at::kFloat).mm(right[group].to(at::kFloat)));
    } else if (count > 0) {
      out[group].copy_(left.narrow(1, begin, count)
                           .to(at::kFloat)
                           .mm(right.narrow(0, begin, count).to(at::kFloat)));
    }
    begin += count;
  }
  return {out};
}

// Attention on [batch, heads, sequence, head_dim]. As in the fused kernels, the backward pass
// trusts the output, the log-sum-exp and the seed that it is given.
class FusedAttention {
 public:
  FusedAttention(const OperatorCall& call, at::Tensor query, at::Tensor key, at::Tensor value,
                 const at::Tensor& bias, const at::Tensor& seed, bool bias_is_causal = false)
      : query_(std::move(query)),
        key_(std::move(key)),
        value_(std::move(value)),
        scale_(call.arguments.at("scale").toDouble()),
        seed_(seed) {
    TORCH_CHECK(key_.scalar_type() == query_.scalar_type() &&
                value_.scalar_type() == query_.scalar_type());
    TORCH_CHECK(key_.size(1) == value_.size(1) && query_.size(1) % key_.size(1) == 0 &&
                key_.size(3) == query_.size(3));
    for (const at::Tensor& heads : {query_, key_, value_}) {
      TORCH_CHECK(heads.stride(3) == 1 && heads.size(3) % 8 == 0, "Fused attention got heads of ",
                  heads.size(3));
      CheckAlignment(heads);
    }
    scores_ = Wide(query_).matmul(Wide(key_).mT()) * scale_;
    if (bias.defined()) scores_ += bias;
    if (call.arguments.at("is_causal").toBool() && !bias_is_causal)
      scores_.masked_fill_(at::ones({query_.size(2), key_.size(2)}, at::kBool).triu(1), -kInfinity);
    const double rate = call.arguments.at("dropout_p").toDouble();
    if (!seed_.defined()) {
      // A forward pass advances the generator.
      at::Generator generator = call.generator;
      seed_ = at::scalar_tensor(static_cast<int64_t>(generator.current_seed() >> 1), at::kLong);
      if (rate > 0) generator.set_current_seed(generator.current_seed() + 2);
    }
    const auto own_seed = static_cast<uint64_t>(seed_.item<int64_t>());
    kept_ = (at::rand(scores_.sizes(), at::detail::createCPUGenerator(own_seed ^ own_seed >> 32),
                      at::kFloat) >= rate) /
            (1 - rate);
  }

  const at::Tensor& seed() const { return seed_; }
  at::Tensor LogSumExp() const { return scores_.logsumexp(3); }
  at::Tensor Output() const {
    return Rounded(Rounded(scores_.softmax(3) * kept_).to(at::kFloat).matmul(Wide(value_)));
  }

  std::array<at::Tensor, 3> Backward(const at::Tensor& gradient, const at::Tensor& output,
                                     const at::Tensor& log_sum_exp) const {
    TORCH_CHECK(gradient.sizes() == output.sizes() && output.size(3) == value_.size(3) &&
                gradient.stride(3) == 1);
    const at::Tensor weights = (scores_ - log_sum_exp.unsqueeze(3)).exp();
    const at::Tensor d_weights = Wide(gradient).matmul(Wide(value_).mT()) * kept_;
    const at::Tensor d_scores =
        weights * (d_weights - (Wide(gradient) * Wide(output)).sum(3, true)) * scale_;
    const auto by_key_head = [&](const at::Tensor& heads) {
      return Rounded(heads.unflatten(1, {key_.size(1), -1}).sum(2));
    };
    return {Rounded(d_scores.matmul(Wide(key_))), by_key_head(d_scores.mT().matmul(Wide(query_))),
            by_key_head((weights * kept_).mT().matmul(Wide(gradient)))};
  }

 private:
  at::Tensor Wide(const at::Tensor& heads) const {
    return heads.to(at::kFloat).repeat_interleave(query_.size(1) / heads.size(1), 1);
  }
  // The results lie in memory as [batch, sequence, heads, head_dim].
  at::Tensor Rounded(const at::Tensor& values) const {
    return values.transpose(1, 2).contiguous().type_as(query_).transpose(1, 2);
  }

  at::Tensor query_, key_, value_;
  double scale_;
  at::Tensor seed_, scores_, kept_;
};

FusedAttention Cudnn(const OperatorCall& call, const at::Tensor& seed) {
  const at::Tensor query = TensorIn(call, "query");
  const at::Tensor value = TensorIn(call, "value");
  TORCH_CHECK(IsHopperClass(call) && query.scalar_type() == at::kBFloat16);
  TORCH_CHECK(
      query.size(3) <= 128 ? value.size(3) <= 128 : query.size(3) == 192 && value.size(3) == 128,
      "cuDNN has no backward pass for such heads");
  TORCH_CHECK(!TensorIn(call, "attn_bias").defined(),
              "With a mask, cuDNN's backward pass can return NaN");
  TORCH_CHECK(std::fmod(call.arguments.at("dropout_p").toDouble(), 1.0 / 16) == 0,
              "cuDNN rounds the dropout rate");
  return {call, query, TensorIn(call, "key"), value, {}, seed};
}

Results CudnnForward(const OperatorCall& call) {
  const FusedAttention attention = Cudnn(call, {});
  const int64_t length = TensorIn(call, "query").size(2);
  return {attention.Output(),
          attention.LogSumExp().unsqueeze(3),
          at::Tensor(),
          at::Tensor(),
          length,
          length,
          attention.seed(),
          attention.seed(),
          at::Tensor()};
}

Results CudnnBackward(const OperatorCall& call) {
  const auto [query, key, value] = Cudnn(call, TensorIn(call, "philox_seed"))
                                       .Backward(TensorIn(call, "grad_out"), TensorIn(call, "out"),
                                                 TensorIn(call, "logsumexp").squeeze(3));
  return {query, key, value};
}

// FlashAttention takes [batch, sequence, heads, head_dim], or packed documents without the batch.
struct FlashCall {
  const OperatorCall& call;
  at::Tensor starts = TensorIn(call, "cum_seq_q");

  at::Tensor In(const char* name) const {
    const at::Tensor heads = TensorIn(call, name);
    TORCH_CHECK(heads.dim() == (starts.defined() ? 3 : 4) && heads.scalar_type() == at::kBFloat16);
    return (starts.defined() ? heads.unsqueeze(0) : heads).transpose(1, 2);
  }
  at::Tensor Out(const at::Tensor& heads) const {
    return starts.defined() ? heads.transpose(1, 2)[0] : heads.transpose(1, 2);
  }

  FusedAttention Attention(const at::Tensor& seed) const {
    const at::Tensor query = In("query");
    const int64_t widest = call.compute_capability == 80 || IsHopperClass(call) ? 256 : 192;
    TORCH_CHECK(query.size(3) == In("value").size(3) && query.size(3) <= widest,
                "FlashAttention does not take such heads");
    return {call, query, In("key"), In("value"), Mask(query.size(2), In("key").size(2)),
            seed, true};
  }

  // In each document, the causal mask and the window align the last query with the last key.
  at::Tensor Mask(int64_t queries, int64_t keys) const {
    const auto bounds = [&](const char* name, int64_t total, const char* longest) {
      if (!starts.defined()) return at::tensor(std::vector<int64_t>{0, total});
      const at::Tensor given = TensorIn(call, name);
      TORCH_CHECK(given.scalar_type() == at::kInt && given.sizes() == starts.sizes() &&
                  given[0].item<int64_t>() == 0 && given[-1].item<int64_t>() == total &&
                  given.diff().max().item<int64_t>() <= call.arguments.at(longest).toInt());
      return given.to(at::kLong);
    };
    const at::Tensor by_query = bounds("cum_seq_q", queries, "max_q");
    const at::Tensor by_key = bounds("cum_seq_k", keys, "max_k");
    const at::Tensor document =
        at::arange(by_query.numel() - 1, at::kLong).repeat_interleave(by_query.diff());
    const at::Tensor last_key =
        at::arange(queries, at::kLong) + (by_key - by_query).take(document + 1);
    at::Tensor first_key = by_key.take(document);
    if (const c10::IValue& left = call.arguments.at("window_size_left"); !left.isNone()) {
      TORCH_CHECK(call.arguments.at("window_size_right").toInt() == 0);
      first_key = first_key.maximum(last_key - left.toInt());
    }
    TORCH_CHECK(call.arguments.at("is_causal").toBool());
    const at::Tensor key = at::arange(keys, at::kLong);
    return at::full({queries, keys}, 0.0F, at::kFloat)
        .masked_fill((key < first_key.unsqueeze(1)) | (key > last_key.unsqueeze(1)), -kInfinity);
  }
};

Results FlashForward(const OperatorCall& call) {
  const FlashCall flash{call};
  const FusedAttention attention = flash.Attention({});
  return {flash.Out(attention.Output()),
          flash.starts.defined() ? attention.LogSumExp()[0] : attention.LogSumExp(),
          attention.seed(), at::empty({0}), at::empty({0})};
}

Results FlashBackward(const OperatorCall& call) {
  const FlashCall flash{call};
  const at::Tensor log_sum_exp = TensorIn(call, "logsumexp");
  const auto [query, key, value] =
      flash.Attention(TensorIn(call, "rng_state"))
          .Backward(flash.In("grad_out"), flash.In("out"),
                    flash.starts.defined() ? log_sum_exp.unsqueeze(0) : log_sum_exp);
  return {flash.Out(query), flash.Out(key), flash.Out(value)};
}

FusedAttention Efficient(const OperatorCall& call, const at::Tensor& seed) {
  const at::Tensor query = TensorIn(call, "query");
  const at::Tensor bias = TensorIn(call, "attn_bias");
  TORCH_CHECK(TensorIn(call, "key").size(1) == query.size(1),
              "The memory-efficient kernel does not share key heads");
  TORCH_CHECK(!bias.defined() ||
              (bias.scalar_type() == query.scalar_type() && bias.size(1) == query.size(1) &&
               bias.stride(3) == 1 && (bias.size(2) == 1 || bias.stride(2) % 8 == 0)));
  return {call, query, TensorIn(call, "key"), TensorIn(call, "value"), bias, seed};
}

Results EfficientForward(const OperatorCall& call) {
  const FusedAttention attention = Efficient(call, {});
  return {attention.Output(), attention.LogSumExp(), attention.seed(), attention.seed()};
}

Results EfficientBackward(const OperatorCall& call) {
  const auto [query, key, value] = Efficient(call, TensorIn(call, "philox_seed"))
                                       .Backward(TensorIn(call, "grad_out_"), TensorIn(call, "out"),
                                                 TensorIn(call, "logsumexp"));
  return {query, key, value, at::Tensor()};
}

}  // namespace

const std::map<std::string, Operator>& CudaOperators() {
  static const std::map<std::string, Operator> operators = {
      {"aten::_grouped_mm", GroupedMm},
      {"aten::_scaled_dot_product_cudnn_attention", CudnnForward},
      {"aten::_scaled_dot_product_cudnn_attention_backward", CudnnBackward},
      {"aten::_flash_attention_forward", FlashForward},
      {"aten::_flash_attention_backward", FlashBackward},
      {"aten::_scaled_dot_product_efficient_attention", EfficientForward},
      {"aten::_scaled_dot_product_efficient_attention_backward", EfficientBackward},
  };
  return operators;
}

}  // namespace ballast::simulated
