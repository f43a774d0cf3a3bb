#include "worker/trainer/kernels/muon.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "layout/scratch.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/matmul.h"
#include "worker/trainer/kernels/reference/random.h"

namespace ballast::kernels {

namespace {

// An iteration maps each singular value x to a x + b x^3 + c x^5.
struct Polynomial {
  double a, b, c;
};

// The values are those of NVIDIA's Emerging-Optimizers. Further iterations go round again.
Polynomial PolynomialOf(MuonConfig::Coefficients coefficients, int iteration) {
  constexpr std::array<Polynomial, 5> kQuintic = {{{4.0848, -6.8946, 2.9270},
                                                   {3.9505, -6.3029, 2.6377},
                                                   {3.7418, -5.5913, 2.3037},
                                                   {2.8769, -3.1427, 1.2046},
                                                   {2.8366, -3.0525, 1.2012}}};
  if (coefficients == MuonConfig::Coefficients::kSimple) return {3.4445, -4.7750, 2.0315};
  return kQuintic[iteration % kQuintic.size()];
}

double ScaleOf(MuonConfig::Scale scale, double rows, double columns) {
  if (scale == MuonConfig::Scale::kSpectral) return std::sqrt(std::max(rows, columns));
  const double ratio = rows / columns;
  return std::sqrt(scale == MuonConfig::Scale::kUnitRmsNorm ? ratio : std::max(1.0, ratio));
}

// Products and sums are separate operations in `update`, since ATen fuses them in its vector loops
// alone. An element's bits would depend on where the shards are cut.
template <typename Update>
void ForEachPiece(std::span<const AdamWTensors> tensors, const AdamWStep& step,
                  const Update& update) {
  for (const AdamWTensors& own : tensors) {
    const int64_t count = own.gradient.numel();
    const int64_t at_once = layout::ElementsConvertedAtOnce(!own.gradient.is_cpu());
    for (int64_t begin = 0; begin < count; begin += at_once) {
      const AdamWTensors piece = own.Narrow(begin, std::min(at_once, count - begin));
      update(piece, ConstantsOf(piece, step));
      progress::Note();
    }
  }
}

}  // namespace

void MuonMomentum(std::span<const AdamWTensors> tensors, const AdamWStep& step,
                  const MuonConfig& config) {
  ForEachPiece(tensors, step, [&](const AdamWTensors& piece, const AdamWConstants& constants) {
    const at::Tensor fresh =
        (piece.gradient.to(at::kFloat) * constants.gradient_scale).mul_(1 - config.momentum);
    const at::Tensor momentum = (piece.first_moment.Read() * config.momentum).add_(fresh);
    const bool rounds = piece.first_moment.format() != layout::StateFormat::kFp32;
    piece.first_moment.Write(momentum,
                             rounds ? reference::RandomWords(piece.rounding_key, piece.first_index,
                                                             momentum.numel(), momentum.device())
                                    : at::Tensor());
    piece.gradient.copy_(config.nesterov ? (momentum * config.momentum).add_(fresh) : momentum);
  });
}

at::Tensor Orthogonalized(const at::Tensor& direction, const MuonConfig& config) {
  // A direction of zeros stays so.
  constexpr double kLeastNorm = 1e-15;
  const int64_t rows = direction.size(0);
  const int64_t columns = direction.size(1);
  const tracing::Span span("orthogonalize", {"rows", rows}, {"columns", columns});
  const at::ScalarType type = config.iterates_in_bf16 ? at::kBFloat16 : at::kFloat;
  // The Gram matrix is taken over the shorter side.
  const bool is_tall = rows > columns;
  at::Tensor x = direction.to(at::kFloat);
  x = (x / at::linalg_vector_norm(x).clamp_min(kLeastNorm)).to(type);
  if (is_tall) x = x.t().contiguous();
  for (int iteration = 0; iteration < config.iterations; ++iteration) {
    const auto [a, b, c] = PolynomialOf(config.coefficients, iteration);
    const at::Tensor gram = Matmul(x, x.t(), type);
    const at::Tensor factor = Matmul(gram, gram, at::kFloat).mul_(c).add_(gram, b).to(type);
    x = Matmul(factor, x, at::kFloat).add_(x, a).to(type);
    progress::Note();
  }
  if (is_tall) x = x.t().contiguous();
  const double scale =
      ScaleOf(config.scale, static_cast<double>(rows), static_cast<double>(columns));
  return x.to(at::kFloat).mul_(scale * config.extra_scale);
}

void MuonApply(std::span<const AdamWTensors> tensors, const AdamWStep& step) {
  ForEachPiece(tensors, step, [&](const AdamWTensors& piece, const AdamWConstants& constants) {
    const at::Tensor master = (piece.weights.Read() * constants.weight_kept)
                                  .sub_(piece.gradient.to(at::kFloat) * step.learning_rate);
    if (piece.ema.defined())
      piece.ema.mul_(constants.ema_decay).add_(master * constants.one_minus_ema_decay);
    piece.weights.Write(master);
  });
}

}  // namespace ballast::kernels
