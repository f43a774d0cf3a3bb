#include "worker/trainer/optim/digest.h"

#include <algorithm>
#include <span>

#include "layout/digest.h"
#include "layout/scratch.h"
#include "worker/trainer/base/progress.h"

namespace ballast::optim {
namespace {

uint64_t DigestOfTensor(const std::string& name, int64_t first, const at::Tensor& tensor) {
  const at::Tensor values = tensor.cpu();
  return layout::DigestOf(name, first, std::span(values.const_data_ptr<float>(), values.numel()));
}

uint64_t DigestOfRun(const params::LogicalRun& run, const layout::Segment& segment,
                     const Optimizer& optimizer, std::string_view array, int64_t step) {
  uint64_t sum = 0;
  for (int64_t begin = run.flat.begin; begin < run.flat.end; begin += step) {
    const layout::Range range{begin, std::min(begin + step, run.flat.end)};
    const StateView view = optimizer.View(segment, range);
    sum += DigestOfTensor(run.name, run.first + begin - run.flat.begin,
                          array.empty() ? view.weights.Read() : view.at(array).values);
    progress::Note();
  }
  return sum;
}

}  // namespace

uint64_t DigestOfShards(const params::ParameterStore& store, const Optimizer& optimizer,
                        std::string_view array) {
  uint64_t sum = 0;
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    for (const params::LogicalRun& run : store.LogicalRuns(placed, segment.shard)) {
      sum += DigestOfRun(run, segment, optimizer, array,
                         layout::ElementsConvertedAtOnce(!store.device().is_cpu()));
    }
  }
  return sum;
}

uint64_t DigestOfBiases(const params::ParameterStore& store) {
  uint64_t sum = 0;
  for (const auto& [layer, bias] : store.expert_biases()) {
    sum += DigestOfTensor(layout::ExpertBiasName(layer), 0, bias);
  }
  return sum;
}

}  // namespace ballast::optim
