// Whether the parallel sizes divide the job, and which nearby sizes would.

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/model/stages.h"
#include "features/rules/rules.h"
#include "layout/range.h"

namespace ballast::features {
namespace {

constexpr const char* kTensor = "tensor-model-parallel-size";
constexpr const char* kPipeline = "pipeline-model-parallel-size";
constexpr const char* kExpert = "expert-model-parallel-size";
constexpr size_t kLayoutsShown = 2;

struct Sizes {
  int64_t tensor;
  int64_t stages;
  int64_t expert;
};

// "6 or 12": the multiples of `step` on either side of `value`.
std::string Multiples(int64_t value, int64_t step) {
  const int64_t below = value / step * step;
  return absl::StrCat(below > 0 ? absl::StrCat(below, " or ") : "", below + step);
}

// The rules of one choice of sizes. A flag that is missing is 0, which everything divides.
class Fit {
 public:
  struct Misfit {
    FlagNames flags;
    std::string message;
  };

  Fit(const Job& job, Sizes sizes)
      : args_(job.args()), world_(job.spec().world_size()), sizes_(sizes) {
    CheckModel();
    const int64_t chunks = CheckLayers();
    if (CheckWorld()) CheckBatch(chunks);
  }

  const std::vector<Misfit>& misfits() const { return misfits_; }

 private:
  void Divides(const char* size_flag, int64_t size, const char* flag, int64_t value) {
    if (value % size == 0) return;
    misfits_.push_back({{flag, size_flag},
                        absl::StrFormat("--%s %d is not a multiple of --%s %d. Make it %s.", flag,
                                        value, size_flag, size, Multiples(value, size))});
  }

  void CheckModel() {
    Divides(kTensor, sizes_.tensor, "num-attention-heads", args_.num_attention_heads());
    if (args_.group_query_attention() && !args_.multi_latent_attention()) {
      Divides(kTensor, sizes_.tensor, "num-query-groups", args_.num_query_groups());
    }
    // Either may supply the factor.
    if (args_.sequence_parallel() &&
        int64_t{args_.micro_batch_size()} * args_.seq_length() % sizes_.tensor != 0) {
      Divides(kTensor, sizes_.tensor, "seq-length", args_.seq_length());
    }
    Divides(kExpert, sizes_.expert, "num-experts", args_.num_experts());
  }

  // Returns the chunks on each stage.
  int64_t CheckLayers() {
    const auto chunks = ChunkLayers(args_, static_cast<int>(sizes_.stages));
    if (chunks.ok()) return std::ssize(*chunks) / sizes_.stages;
    misfits_.push_back(
        {{"num-layers", kPipeline},
         absl::StrCat(
             chunks.status().message(),
             " Change the counts: --decoder-first-pipeline-num-layers, "
             "--decoder-last-pipeline-num-layers or --num-layer-list make stages uneven.")});
    return 1;
  }

  // Returns whether there is a whole number of data-parallel ranks.
  bool CheckWorld() {
    const auto divides = [this](const char* flag, int64_t size) {
      const int64_t ranks = size * sizes_.stages;
      if (world_ % ranks == 0) return true;
      Misfit& misfit = misfits_.emplace_back(Misfit{{"world-size"}});
      std::vector<std::string> factors;
      for (const auto& [name, factor] : {std::pair{flag, size}, {kPipeline, sizes_.stages}}) {
        if (factor == 1) continue;
        misfit.flags.emplace_back(name);
        factors.push_back(absl::StrCat("--", name, " ", factor));
      }
      misfit.message =
          absl::StrFormat("--world-size %d is not a multiple of %s. Set --world-size %d.", world_,
                          absl::StrJoin(factors, " times "), layout::RoundUp(world_, ranks));
      return false;
    };
    if (sizes_.expert > 1) divides(kExpert, sizes_.expert);
    return divides(kTensor, sizes_.tensor);
  }

  void CheckBatch(int64_t chunks) {
    const int64_t data_ranks = world_ / sizes_.tensor / sizes_.stages;
    const int64_t round = args_.micro_batch_size() * data_ranks;
    const int64_t step = round * (chunks > 1 ? sizes_.stages : 1);
    const int64_t batch = args_.has_global_batch_size() ? args_.global_batch_size() : round;
    if (step == 0 || batch % step == 0) return;
    misfits_.push_back(
        {{"global-batch-size", "micro-batch-size", "world-size"},
         absl::StrFormat(
             "--global-batch-size %d is not a multiple of --micro-batch-size %d times %d "
             "data-parallel ranks%s. Make it %s.",
             batch, args_.micro_batch_size(), data_ranks,
             chunks > 1 ? absl::StrCat(" times ", sizes_.stages, " interleaved stages") : "",
             Multiples(batch, step))});
  }

  const v1::Args& args_;
  int64_t world_;
  Sizes sizes_;
  std::vector<Misfit> misfits_;
};

std::vector<int64_t> Divisors(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// All that divide the job's ranks, by how many times larger or smaller than `given` they are.
std::multimap<double, Sizes> Candidates(const Job& job, Sizes given) {
  const int64_t world = job.spec().world_size();
  const std::vector<int64_t> divisors = Divisors(world);
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<double>(std::max(a, b)) / static_cast<double>(std::min(a, b));
  };
  std::multimap<double, Sizes> candidates;
  for (const int64_t stages : divisors) {
    for (const int64_t tensor : divisors) {
      if (world % (stages * tensor) != 0 || job.args().num_attention_heads() % tensor != 0)
        continue;
      for (const int64_t expert : divisors) {
        if (world % (stages * expert) != 0 || std::max(1, job.args().num_experts()) % expert != 0) {
          continue;
        }
        candidates.emplace(distance(tensor, given.tensor) * distance(stages, given.stages) *
                               distance(expert, given.expert),
                           Sizes{tensor, stages, expert});
      }
    }
  }
  return candidates;
}

// A sentence; empty if no sizes fit.
std::string NearestLayouts(const Job& job, Sizes given) {
  std::vector<std::string> nearest;
  for (const auto& [distance, sizes] : Candidates(job, given)) {
    if (!Fit(job, sizes).misfits().empty()) continue;
    std::string& flags = nearest.emplace_back();
    for (const auto& [flag, size] : {std::pair{kTensor, &Sizes::tensor},
                                     {kPipeline, &Sizes::stages},
                                     {kExpert, &Sizes::expert}}) {
      if (sizes.*size != given.*size) absl::StrAppend(&flags, " --", flag, " ", sizes.*size);
    }
    if (sizes.tensor > 1 && job.args().has_num_experts() && !job.args().sequence_parallel()) {
      flags += " --sequence-parallel";
    }
    if (nearest.size() == kLayoutsShown) break;
  }
  if (nearest.empty()) return "";
  return absl::StrCat(
      " Or keep that, and use the nearest layout that fits:", absl::StrJoin(nearest, ", or"), ".");
}

}  // namespace

void CheckRanks(Job& job) {
  const v1::Args& args = job.args();
  const Sizes given{args.tensor_model_parallel_size(), args.pipeline_model_parallel_size(),
                    args.expert_model_parallel_size()};
  const Fit fit(job, given);
  if (fit.misfits().empty()) return;
  const std::string nearest = NearestLayouts(job, given);
  for (const Fit::Misfit& misfit : fit.misfits()) job.Error(misfit.flags, misfit.message + nearest);
}

}  // namespace ballast::features
