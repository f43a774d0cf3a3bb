#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::cuda {
namespace {

// The operators take heads whose size is a multiple of this.
constexpr int64_t kHeadMultiple = 8;

// Zeros change no dot product, and give zeros in the result.
at::Tensor PadHeads(const at::Tensor& heads, int64_t size) {
  return heads.size(3) == size ? heads : at::constant_pad_nd(heads, {0, size - heads.size(3)});
}

at::Tensor UnpadHeads(const at::Tensor& heads, const at::Tensor& like) {
  return heads.narrow(3, 0, like.size(3)).contiguous();
}

// One call's arguments. The operators below may return padded heads.
struct Call {
  const QueryKeyValue& inputs;
  const AttentionOptions& options;
  AttentionSizes sizes{inputs, options.scale_factor};

  bool has_documents() const { return options.documents.first_key.defined(); }
  bool has_window() const { return options.window > 0 && options.window < sizes.sequence; }
  // The operators but FlashAttention align their causal mask with the first key, and not the last.
  bool has_mask() const { return has_documents() || has_window() || sizes.first_query > 0; }
  int64_t value_dim() const { return inputs.value.size(3); }
  int64_t padded_dim() const {
    return layout::RoundUp(std::max(sizes.head_dim, value_dim()), kHeadMultiple);
  }
};

// cuDNN, on [batch, heads, sequence, head_dim]. It never gets a mask, with which its backward pass
// can return NaN, nor dropout, whose rate it rounds.
struct Cudnn {
  static bool Applies(const Call& call) {
    const int64_t dim = call.sizes.head_dim;
    const bool heads_fit =
        call.value_dim() == dim ? dim == 64 || dim == 128 : dim == 192 && call.value_dim() == 128;
    return call.inputs.query.scalar_type() == at::kBFloat16 && heads_fit &&
           call.sizes.sequence % 128 == 0 && call.options.dropout.rate == 0 && !call.has_mask() &&
           IsHopperClass(call.inputs.query.device());
  }

  // Each operator's log-sum-exp has its own shape. This is a view of it as [batch, sequence,
  // heads].
  static at::Tensor ByQuery(const Call& /*call*/, const at::Tensor& log_sum_exp) {
    return (log_sum_exp.dim() == 4 ? log_sum_exp.squeeze(3) : log_sum_exp).transpose(1, 2);
  }

  static Attended Forward(const Call& call) {
    const auto& [query, key, value] = call.inputs;
    const auto results = at::_scaled_dot_product_cudnn_attention(
        query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2),
        /*attn_bias=*/std::nullopt,
        /*compute_log_sumexp=*/true, /*dropout_p=*/0, /*is_causal=*/true,
        /*return_debug_mask=*/false, call.sizes.scale);
    return {std::get<0>(results).transpose(1, 2),
            {std::get<1>(results), std::get<6>(results), std::get<7>(results)}};
  }

  static QueryKeyValue Backward(const Call& call, const Attended& forward,
                                const at::Tensor& gradient) {
    const auto& [query, key, value] = call.inputs;
    const auto [d_query, d_key, d_value] = at::_scaled_dot_product_cudnn_attention_backward(
        gradient.transpose(1, 2), query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2),
        forward.output.transpose(1, 2), forward.saved[0], forward.saved[1], forward.saved[2],
        /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, call.sizes.sequence,
        call.sizes.sequence,
        /*dropout_p=*/0, /*is_causal=*/true, call.sizes.scale);
    return {d_query.transpose(1, 2), d_key.transpose(1, 2), d_value.transpose(1, 2)};
  }
};

// FlashAttention 2, whose heads have one size. With documents it takes [tokens, heads, head_dim].
struct Flash {
  static bool Applies(const Call& call) {
    // The backward pass of wider heads needs the shared memory of a data-centre GPU.
    const at::Device device = call.inputs.query.device();
    const int64_t widest = ComputeCapability(device) == 80 || IsHopperClass(device) ? 256 : 192;
    return call.inputs.query.scalar_type() == at::kBFloat16 && call.padded_dim() <= widest;
  }

  static at::Tensor In(const Call& call, const at::Tensor& heads) {
    const at::Tensor padded = PadHeads(heads, call.padded_dim());
    return call.has_documents() ? padded.flatten(0, 1) : padded;
  }

  static at::Tensor Out(const Call& call, const at::Tensor& heads) {
    return call.has_documents() ? heads.unflatten(0, {call.sizes.batch, -1}) : heads;
  }

  static at::Tensor ByQuery(const Call& call, const at::Tensor& log_sum_exp) {
    return call.has_documents() ? Out(call, log_sum_exp.t()) : log_sum_exp.transpose(1, 2);
  }

  // The keys before and after its own that a query sees, if it has a window.
  static std::pair<std::optional<int64_t>, std::optional<int64_t>> Window(const Call& call) {
    if (!call.has_window()) return {};
    return {call.options.window - 1, 0};
  }

  static int64_t Longest(const Call& call, const at::Tensor& heads) {
    return call.has_documents() ? call.options.documents.longest : heads.size(1);
  }
  // A document's queries are the last of its keys.
  static at::Tensor QueryStarts(const Call& call) {
    const at::Tensor& starts = call.options.documents.starts;
    if (!call.has_documents() || call.sizes.first_query == 0) return starts;
    TORCH_CHECK(call.sizes.batch == 1, "Documents with later queries take one sample at a time");
    return (starts - call.sizes.first_query).clamp_min(0);
  }

  static Attended Forward(const Call& call) {
    const auto& [query, key, value] = call.inputs;
    const auto if_any = [&call](const at::Tensor& starts) {
      return call.has_documents() ? std::optional(starts) : std::nullopt;
    };
    const auto [output, log_sum_exp, rng_state, unused, debug_mask] = at::_flash_attention_forward(
        In(call, query), In(call, key), In(call, value), if_any(QueryStarts(call)),
        if_any(call.options.documents.starts), Longest(call, query), Longest(call, key),
        call.options.dropout.rate, /*is_causal=*/true, /*return_debug_mask=*/false,
        call.sizes.scale, Window(call).first, Window(call).second);
    return {Out(call, output), {log_sum_exp, rng_state, unused}};
  }

  static QueryKeyValue Backward(const Call& call, const Attended& forward,
                                const at::Tensor& gradient) {
    const auto& [query, key, value] = call.inputs;
    const auto [d_query, d_key, d_value] = at::_flash_attention_backward(
        In(call, gradient), In(call, query), In(call, key), In(call, value),
        In(call, forward.output), forward.saved[0], QueryStarts(call),
        call.options.documents.starts, Longest(call, query), Longest(call, key),
        call.options.dropout.rate,
        /*is_causal=*/true, forward.saved[1], forward.saved[2], call.sizes.scale,
        Window(call).first, Window(call).second);
    return {Out(call, d_query), Out(call, d_key), Out(call, d_value)};
  }
};

// The memory-efficient kernel, for fp32 and for wide heads. It takes [batch, heads, sequence,
// head_dim] with a key head for each query head, and documents or a window as a dense bias.
struct Efficient {
  static at::Tensor In(const Call& call, const at::Tensor& heads) {
    const at::Tensor padded = PadHeads(heads, layout::RoundUp(heads.size(3), kHeadMultiple));
    return (heads.size(2) == call.sizes.heads ? padded
                                              : padded.repeat_interleave(call.sizes.group, 2))
        .transpose(1, 2);
  }

  static at::Tensor ByQuery(const Call& call, const at::Tensor& log_sum_exp) {
    return log_sum_exp.narrow(2, 0, call.sizes.queries()).transpose(1, 2);
  }

  static at::Tensor Bias(const Call& call) {
    if (!call.has_mask()) return {};
    constexpr int64_t kRowMultiple = 16;
    const int64_t length = call.sizes.sequence;
    return at::zeros(
               {call.sizes.batch, 1, call.sizes.queries(), layout::RoundUp(length, kRowMultiple)},
               call.inputs.query.options())
        .narrow(3, 0, length)
        .masked_fill_(AttentionMask(call.inputs, call.options, {call.sizes.first_query, length}),
                      -std::numeric_limits<float>::infinity())
        .expand({-1, call.sizes.heads, -1, -1});
  }

  static Attended Forward(const Call& call) {
    const auto& [query, key, value] = call.inputs;
    std::optional<at::Tensor> bias;
    if (call.has_mask()) bias = Bias(call);
    const auto [output, log_sum_exp, seed, offset] = at::_scaled_dot_product_efficient_attention(
        In(call, query), In(call, key), In(call, value), bias, /*compute_log_sumexp=*/true,
        call.options.dropout.rate, /*is_causal=*/!bias, call.sizes.scale);
    return {output.transpose(1, 2), {log_sum_exp, seed, offset}};
  }

  static QueryKeyValue Backward(const Call& call, const Attended& forward,
                                const at::Tensor& gradient) {
    const auto& [query, key, value] = call.inputs;
    const auto [d_query, d_key, d_value, d_bias] =
        at::_scaled_dot_product_efficient_attention_backward(
            In(call, gradient), In(call, query), In(call, key), In(call, value), Bias(call),
            In(call, forward.output), forward.saved[0], forward.saved[1], forward.saved[2],
            call.options.dropout.rate, {true, true, true, false},
            /*is_causal=*/!call.has_mask(), call.sizes.scale);
    const auto by_key_head = [&call](const at::Tensor& heads) {
      const at::Tensor all = heads.transpose(1, 2);
      return call.sizes.group == 1 ? all : all.unflatten(2, {-1, call.sizes.group}).sum(3);
    };
    return {d_query.transpose(1, 2), by_key_head(d_key), by_key_head(d_value)};
  }
};

template <typename Body>
auto WithOperator(const Call& call, const Body& body) {
  if (Cudnn::Applies(call)) return body(Cudnn());
  return Flash::Applies(call) ? body(Flash()) : body(Efficient());
}

// The operators draw their masks from the device's generator. Seeding it from the mask's key, which
// also rewinds it, makes a recompute and a resumed job draw the same ones.
std::unique_lock<std::mutex> SeedDropout(const Call& call) {
  const Dropout& dropout = call.options.dropout;
  static std::mutex mutex;  // Ranks that are threads of one process share the generator.
  if (dropout.rate == 0) return {};
  std::unique_lock lock(mutex);
  at::Generator generator = at::globalContext().defaultGenerator(call.inputs.query.device());
  generator.set_current_seed(
      dropout.key.With(dropout.first_row + call.sizes.first_query).With(dropout.first_head).value);
  return lock;
}

}  // namespace

// A sink only adds to the softmax's divisor, so it scales the output. Given that output and the
// larger log-sum-exp, an operator's own backward pass is right.
Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  if (options.score_cap > 0) return reference::Attention(inputs, options);
  const Call call{inputs, options};
  const std::unique_lock seeded = SeedDropout(call);
  return WithOperator(call, [&](auto chosen) {
    Attended attended = chosen.Forward(call);
    attended.output = UnpadHeads(attended.output, inputs.value);
    if (!options.sinks.defined()) return attended;
    const at::Tensor log_sum_exp = chosen.ByQuery(call, attended.saved[0]);
    attended.output.mul_((log_sum_exp - options.sinks).sigmoid().unsqueeze(3));
    log_sum_exp.copy_(log_sum_exp.logaddexp(options.sinks));
    return attended;
  });
}

AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& forward, const at::Tensor& output_gradient) {
  if (options.score_cap > 0)
    return reference::AttentionBackward(inputs, options, forward, output_gradient);
  const Call call{inputs, options};
  return WithOperator(call, [&](auto chosen) {
    const auto [query, key, value] = chosen.Backward(call, forward, output_gradient);
    AttentionGradients gradients{UnpadHeads(query, inputs.query), UnpadHeads(key, inputs.key),
                                 UnpadHeads(value, inputs.value)};
    if (!options.sinks.defined()) return gradients;
    const at::Tensor share = (options.sinks - chosen.ByQuery(call, forward.saved[0])).exp();
    gradients.sinks =
        (-share * (output_gradient.to(at::kFloat) * forward.output).sum(3)).contiguous();
    return gradients;
  });
}

}  // namespace ballast::kernels::cuda
