#include "plan/read.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/text.h"
#include "plan/batch_sizes.h"
#include "plan/internal_patches.h"
#include "plan/model_flags.h"
#include "plan/skipped_steps.h"

namespace ballast::plan {
namespace {

layout::LayoutOptions LayoutOptionsOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const bool sharded = args.use_distributed_optimizer();
  const int pad_elements = args.param_and_grad_buffer_pad() / (args.bf16() ? 2 : 4);
  const auto& main_layers = PatchAt(plan, v1::Patch::kPipeline).pipeline().chunk_layers();
  std::vector<int> chunks(main_layers.begin(), main_layers.end());
  if (!chunks.empty())
    chunks.back() += PatchAt(plan, v1::Patch::kLayerSpec).layer_spec().prediction_layers();
  const bool shards_gradients = HasPatch(plan, v1::Patch::kSharding);
  const bool releases = HasPatch(plan, v1::Patch::kGradientRelease);
  const bool has_buckets = args.overlap_grad_reduce() || shards_gradients || releases;
  return {.sharded = sharded,
          .bucket_elements = has_buckets ? args.ddp_bucket_size() : 0,
          .shard_multiple = sharded ? std::max(1, pad_elements) : 1,
          .chunk_layers = std::move(chunks),
          .shards_gradients = shards_gradients,
          .shards_weights = PatchAt(plan, v1::Patch::kSharding).sharding().weights(),
          .releases_gradients = releases,
          .offloaded_fraction =
              PatchAt(plan, v1::Patch::kOptimizerOffload).optimizer_offload().fraction(),
          .muon = HasPatch(plan, v1::Patch::kMuon)};
}

MuonConfig MuonConfigOf(const v1::Args& args) {
  using Scale = MuonConfig::Scale;
  const std::map<std::string, Scale> scales = {{"spectral", Scale::kSpectral},
                                               {"unit_rms_norm", Scale::kUnitRmsNorm},
                                               {"shape_scaling", Scale::kShapeScaling}};
  return {.momentum = args.muon_momentum(),
          .nesterov = args.muon_nesterov(),
          .iterations = args.muon_num_ns_steps(),
          .coefficients = args.muon_coefficient_type() == "simple"
                              ? MuonConfig::Coefficients::kSimple
                              : MuonConfig::Coefficients::kQuintic,
          .scale = scales.at(args.muon_scale_mode()),
          .extra_scale = args.muon_extra_scale_factor(),
          .iterates_in_bf16 = args.muon_fp32_matmul_prec() == "medium",
          .splits_qkv = !args.muon_no_split_qkv()};
}

layout::StateFormat StateFormatOf(const v1::MomentPatch& patch) {
  if (patch.format() == v1::MomentPatch::FORMAT_FP8) return layout::StateFormat::kFp8;
  return patch.format() == v1::MomentPatch::FORMAT_BF16 ? layout::StateFormat::kBf16
                                                        : layout::StateFormat::kFp32;
}

OptimizerConfig OptimizerConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  // The released patch `update_rule` holds only the EMA's decay.
  const v1::Patch& ema = PatchAt(plan, v1::Patch::kUpdateRule);
  return {
      .beta1 = args.adam_beta1(),
      .beta2 = args.adam_beta2(),
      .epsilon = args.adam_eps(),
      .weight_decay = args.weight_decay(),
      .clip_norm = args.clip_grad(),
      .residual_masters = HasPatch(plan, v1::Patch::kMasterWeights),
      .first_moment = StateFormatOf(PatchAt(plan, v1::Patch::kFirstMoment).first_moment()),
      .second_moment = StateFormatOf(PatchAt(plan, v1::Patch::kSecondMoment).second_moment()),
      .rounding_key = layout::RandomKey{static_cast<uint64_t>(args.seed())}.With("moments"),
      .ema_decay =
          ema.has_update_rule() ? std::optional(ema.update_rule().ema_decay()) : std::nullopt,
      .muon = HasPatch(plan, v1::Patch::kMuon) ? std::optional(MuonConfigOf(args)) : std::nullopt,
      .offloaded_parts = args.swap_optimizer_times(),
  };
}

EngineConfig EngineConfigOf(const v1::Plan& plan) {
  return {.model = ModelConfigOf(plan),
          .layout = LayoutOptionsOf(plan),
          .optimizer = OptimizerConfigOf(plan),
          .overlap_reduce = plan.args().overlap_grad_reduce(),
          .gather = {.overlap = plan.args().overlap_param_gather(),
                     .learn_order = HasPatch(plan, v1::Patch::kGatherOrder),
                     .budget_bytes = plan.args().param_gather_budget()},
          .reference_kernels = HasPatch(plan, v1::Patch::kReferenceKernels)};
}

LrSchedule LrScheduleOf(const v1::Args& args) {
  using Decay = LrSchedule::Decay;
  using WsdDecay = LrSchedule::WsdDecay;
  const std::map<std::string, Decay> decays = {{"constant", Decay::kConstant},
                                               {"linear", Decay::kLinear},
                                               {"cosine", Decay::kCosine},
                                               {"inverse-square-root", Decay::kInverseSquareRoot},
                                               {"WSD", Decay::kWsd}};
  const std::map<std::string, WsdDecay> wsd_decays = {{"exponential", WsdDecay::kExponential},
                                                      {"linear", WsdDecay::kLinear},
                                                      {"cosine", WsdDecay::kCosine},
                                                      {"minus_sqrt", WsdDecay::kMinusSqrt}};
  const auto samples = [&args](int64_t steps) {
    return static_cast<double>(steps) * ScheduleBatchSize(args);
  };
  const double decay_samples = samples(args.lr_decay_iters());
  return {.initial = args.lr_warmup_init(),
          .peak = args.lr(),
          .minimum = args.min_lr(),
          .warmup_samples = args.has_lr_warmup_fraction()
                                ? args.lr_warmup_fraction() * decay_samples
                                : samples(args.lr_warmup_iters()),
          .decay_samples = decay_samples,
          .decay = decays.at(args.lr_decay_style()),
          .wsd_samples = samples(args.lr_wsd_decay_iters()),
          .wsd_decay = wsd_decays.at(args.lr_wsd_decay_style())};
}

LoopConfig LoopConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::EarlyExitPatch& exit = PatchAt(plan, v1::Patch::kEarlyExit).early_exit();
  return {.train_iters = args.train_iters(),
          .epochs = args.num_epochs(),
          .log_interval = args.log_interval(),
          .log_throughput = args.log_throughput(),
          .eval_interval = args.has_eval_interval() ? args.eval_interval() : 0,
          .eval_iters = args.eval_iters(),
          .skip_train = HasPatch(plan, v1::Patch::kEvaluationOnly),
          .skipped_steps = SkippedSteps(args).value(),
          .exit_interval = exit.interval_steps(),
          .exit_after_seconds = exit.after_seconds()};
}

LoadConfig LoadConfigOf(const v1::Plan& plan) {
  const auto& patch = PatchAt(plan, v1::Patch::kCheckpointLoader).checkpoint_loader();
  return {.folder = patch.folder(),
          .finetune = patch.weights_only(),
          .fresh_optimizer = patch.fresh_optimizer(),
          .fresh_schedule = patch.fresh_schedule(),
          .must_exist = patch.must_exist(),
          .step = plan.args().ckpt_step(),
          .adapter = plan.args().lora_load(),
          .reference = plan.args().ref_model(),
          .upcycling_granularity = PatchAt(plan, v1::Patch::kUpcycling).upcycling().granularity()};
}

PlacementConfig PlacementConfigOf(const v1::Plan& plan) {
  const auto& patch = PatchAt(plan, v1::Patch::kExpertPlacement).expert_placement();
  return {.interval = patch.interval_steps(), .min_variation_drop = patch.min_variation_drop()};
}

ReportConfig ReportConfigOf(const v1::Plan& plan) {
  const v1::TensorBoardPatch& board = PatchAt(plan, v1::Patch::kTensorboard).tensorboard();
  ReportConfig reports{
      .expert_load_interval = PatchAt(plan, v1::Patch::kLoadReport).load_report().interval_steps(),
      .load_trace_path = PatchAt(plan, v1::Patch::kLoadTrace).load_trace().path(),
      .tensorboard_folder = board.folder(),
      .tensorboard_interval = board.interval_steps()};
  if (HasPatch(plan, v1::Patch::kTimeline)) {
    const v1::TimelinePatch& patch = PatchAt(plan, v1::Patch::kTimeline).timeline();
    reports.profile = {patch.folder(),
                       patch.first_step(),
                       patch.last_step(),
                       {patch.ranks().begin(), patch.ranks().end()}};
  }
  return reports;
}

}  // namespace

absl::Status CheckPatchesAreKnown(const v1::Plan& plan) {
  for (const v1::Patch& patch : plan.patches()) {
    if (patch.settings_case() != v1::Patch::SETTINGS_NOT_SET) continue;
    return absl::UnimplementedError(absl::StrFormat(
        "This trainer does not know the patch %s of the feature %s. Upgrade the worker.",
        Quoted(patch.target()), Quoted(patch.feature())));
  }
  return absl::OkStatus();
}

layout::RankGrid GridOf(int world_size, const v1::Args& args, int rank) {
  return {.world = world_size,
          .expert_parallel = args.expert_model_parallel_size(),
          .rank = rank,
          .tensor_parallel = args.tensor_model_parallel_size(),
          .stages = args.pipeline_model_parallel_size(),
          .context_parallel = args.context_parallel_size()};
}

std::optional<SaveConfig> SaveConfigOf(const v1::Plan& plan) {
  if (!HasPatch(plan, v1::Patch::kCheckpointWriter)) return std::nullopt;
  const auto& patch = PatchAt(plan, v1::Patch::kCheckpointWriter).checkpoint_writer();
  return SaveConfig{.folder = patch.folder(),
                    .interval = patch.interval_steps(),
                    .interval_seconds = patch.interval_seconds(),
                    .async = patch.in_background(),
                    .keep = patch.keep(),
                    .drop_optimizer = patch.drop_optimizer(),
                    .continue_on_failure = patch.continue_on_failure(),
                    .keep_best = patch.keep_best()};
}

std::chrono::minutes DistributedTimeoutOf(const v1::Plan& plan) {
  return std::chrono::minutes(plan.args().distributed_timeout_minutes());
}

JobConfig JobConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  return {.grid = GridOf(plan),
          .engine = EngineConfigOf(plan),
          .parameters = plan.parameters(),
          .vocab_size = args.vocab_size(),
          .micro_batch_size = args.micro_batch_size(),
          .global_batch_size = args.global_batch_size(),
          .batch_schedule = BatchScheduleOf(args).value(),
          .lr_schedule = LrScheduleOf(args),
          .loop = LoopConfigOf(plan),
          .save = SaveConfigOf(plan),
          .load = LoadConfigOf(plan),
          .storage_retry_seconds = args.storage_retry_seconds(),
          .placement = PlacementConfigOf(plan),
          .reports = ReportConfigOf(plan)};
}

const v1::TokenizerPatch& TokenizerOf(const v1::Plan& plan) {
  return PatchAt(plan, v1::Patch::kTokenizer).tokenizer();
}

}  // namespace ballast::plan
