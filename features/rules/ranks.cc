// Checks that the parallel sizes divide the job, and otherwise suggests nearby sizes that do.

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/model/stages.h"
#include "features/rules/rules.h"
#include "layout/range.h"
#include "layout/rank_grid.h"

namespace ballast::features {
namespace {

constexpr const char* kTensor = "tensor-model-parallel-size";
constexpr const char* kPipeline = "pipeline-model-parallel-size";
constexpr const char* kExpert = "expert-model-parallel-size";
constexpr size_t kLayoutsShown = 2;

// Returns the multiples of `step` on either side of `value`, such as "6 or 12".
std::string Multiples(int64_t value, int64_t step) {
  const int64_t below = value / step * step;
  return absl::StrCat(below > 0 ? absl::StrCat(below, " or ") : "", below + step);
}

// Finds the divisibility rules that a job would break with one choice of parallel sizes. A flag
// that is missing is 0, which everything divides.
class LayoutFit {
 public:
  struct Misfit {
    FlagNames flags;
    std::string message;
  };

  LayoutFit(const Job& job, layout::RankGrid grid) : args_(job.args()), grid_(grid) {
    CheckModel();
    const int64_t chunks = CheckLayers();
    if (CheckWorld()) CheckBatch(job, chunks);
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
    Divides(kTensor, grid_.tensor_parallel, "num-attention-heads", args_.num_attention_heads());
    if (args_.group_query_attention() && !args_.multi_latent_attention()) {
      Divides(kTensor, grid_.tensor_parallel, "num-query-groups", args_.num_query_groups());
    }
    // Sequence parallelism splits a micro-batch's tokens, so only their product has to divide.
    const int64_t tokens = int64_t{args_.micro_batch_size()} * args_.seq_length();
    const int64_t shards = args_.sequence_parallel() ? grid_.tensor_parallel : 1;
    if (tokens % shards != 0) {
      Divides(kTensor, shards, "seq-length", args_.seq_length());
    } else if (tokens / shards % grid_.context_parallel != 0) {
      misfits_.push_back(
          {{"seq-length", "context-parallel-size"},
           absl::StrFormat(
               "A micro-batch's %d tokens do not divide into %d shards. Change --seq-length.",
               tokens, shards * grid_.context_parallel)});
    }
    Divides(kExpert, grid_.expert_parallel, "num-experts", args_.num_experts());
  }

  // Returns the number of model chunks on each stage.
  int64_t CheckLayers() {
    const auto chunks = ChunkLayers(args_, grid_.stages);
    if (chunks.ok()) return std::ssize(*chunks) / grid_.stages;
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
      const int64_t ranks = size * grid_.stages;
      if (grid_.world % ranks == 0) return true;
      Misfit& misfit = misfits_.emplace_back(Misfit{{"world-size"}});
      std::vector<std::string> factors;
      for (const auto& [name, factor] :
           {std::pair{flag, size}, {kPipeline, int64_t{grid_.stages}}}) {
        if (factor == 1) continue;
        misfit.flags.emplace_back(name);
        factors.push_back(absl::StrCat("--", name, " ", factor));
      }
      misfit.message = absl::StrFormat(
          "--world-size %d is not a multiple of %s. Set --world-size %d.", grid_.world,
          absl::StrJoin(factors, " times "), layout::RoundUp(grid_.world, ranks));
      return false;
    };
    if (grid_.expert_parallel > 1) divides(kExpert, grid_.expert_parallel);
    return divides(kTensor, grid_.tensor_parallel);
  }

  void CheckBatch(const Job& job, int64_t chunks) {
    const int64_t data_parallel = grid_.data_parallel();
    const int64_t round = args_.micro_batch_size() * data_parallel;
    const int64_t step = round * (chunks > 1 ? grid_.stages : 1);
    const int64_t common = args_.has_global_batch_size() ? job.BatchDivisor() : round;
    if (step == 0 || common % step == 0) return;
    const char* flag = "global-batch-size";
    int64_t batch = args_.has_global_batch_size() ? args_.global_batch_size() : round;
    std::string subject = absl::StrCat("--", flag, " ", batch);
    if (plan::HasBatchSchedule(args_)) {
      flag = args_.rampup_batch_size().empty() ? "step-batch-size-schedule" : "rampup-batch-size";
      for (const BatchSchedule::Phase phase : job.batch_schedule().phases) {
        if (phase.size % step != 0 && args_.global_batch_size() % step == 0) batch = phase.size;
      }
      subject = absl::StrCat("The size ", batch, " of --", flag);
    }
    misfits_.push_back(
        {{flag, "micro-batch-size", "world-size"},
         absl::StrFormat(
             "%s is not a multiple of --micro-batch-size %d times %d data-parallel ranks%s. Make "
             "it %s.",
             subject, args_.micro_batch_size(), data_parallel,
             chunks > 1 ? absl::StrCat(" times ", grid_.stages, " interleaved stages") : "",
             Multiples(batch, step))});
  }

  const v1::Args& args_;
  layout::RankGrid grid_;
  std::vector<Misfit> misfits_;
};

std::vector<int> Divisors(int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Returns all parallel sizes that divide the job's ranks. The key is the product of the factors by
// which they differ from `given`.
std::multimap<double, layout::RankGrid> CandidateGrids(const Job& job, layout::RankGrid given) {
  const int world = given.world;
  const std::vector<int> divisors = Divisors(world);
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<double>(std::max(a, b)) / static_cast<double>(std::min(a, b));
  };
  std::multimap<double, layout::RankGrid> candidates;
  for (const int stages : divisors) {
    for (const int tensor : divisors) {
      if (world / stages % tensor != 0 || job.args().num_attention_heads() % tensor != 0) continue;
      for (const int expert : divisors) {
        if (world / stages % expert != 0 || std::max(1, job.args().num_experts()) % expert != 0) {
          continue;
        }
        candidates.emplace(
            distance(tensor, given.tensor_parallel) * distance(stages, given.stages) *
                distance(expert, given.expert_parallel),
            layout::RankGrid{
                .world = world,
                .expert_parallel = expert,
                .tensor_parallel = tensor,
                .stages = stages,
                .context_parallel = std::gcd(given.context_parallel, world / stages / tensor)});
      }
    }
  }
  return candidates;
}

// Returns a sentence that suggests other sizes, or an empty string if none fit.
std::string NearestLayouts(const Job& job, layout::RankGrid given) {
  std::vector<std::string> nearest;
  for (const auto& [distance, grid] : CandidateGrids(job, given)) {
    if (!LayoutFit(job, grid).misfits().empty()) continue;
    std::string& flags = nearest.emplace_back();
    for (const auto& [flag, size] : {std::pair{kTensor, &layout::RankGrid::tensor_parallel},
                                     {"context-parallel-size", &layout::RankGrid::context_parallel},
                                     {kPipeline, &layout::RankGrid::stages},
                                     {kExpert, &layout::RankGrid::expert_parallel}}) {
      if (grid.*size != given.*size) absl::StrAppend(&flags, " --", flag, " ", grid.*size);
    }
    if (grid.tensor_parallel > 1 && job.args().has_num_experts() &&
        !job.args().sequence_parallel()) {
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
  const layout::RankGrid given = job.grid();
  const LayoutFit fit(job, given);
  if (fit.misfits().empty()) return;
  const std::string nearest = NearestLayouts(job, given);
  for (const LayoutFit::Misfit& misfit : fit.misfits())
    job.Error(misfit.flags, misfit.message + nearest);
}

}  // namespace ballast::features
