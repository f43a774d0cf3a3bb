// "moe-use-upcycling" starts an MoE model from a dense one.
#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/saved_flags.h"

namespace ballast::features {

namespace {

constexpr const char* kUpcycling = "moe-use-upcycling";
constexpr const char* kGranularity = "moe-upcycling-granularity";
constexpr const char* kWidth = "moe-ffn-hidden-size";

// Either of the two flags gives the other. Returns whether they fit the dense model.
bool CutMlp(int dense_width, Job& job) {
  v1::Args& args = job.mutable_args();
  if (!args.has_moe_upcycling_granularity()) {
    args.set_moe_upcycling_granularity(
        args.has_moe_ffn_hidden_size() ? std::max(1, dense_width / args.moe_ffn_hidden_size()) : 1);
  }
  const int granularity = args.moe_upcycling_granularity();
  if (!args.has_moe_ffn_hidden_size())
    args.set_moe_ffn_hidden_size(std::max(1, dense_width / granularity));
  if (int64_t{granularity} * args.moe_ffn_hidden_size() != dense_width) {
    job.Error({kWidth, kGranularity},
              absl::StrFormat("--%s %d times --%s %d is not the dense model's width, %d. Give only "
                              "one of them, and one that divides it.",
                              kWidth, args.moe_ffn_hidden_size(), kGranularity, granularity,
                              dense_width));
    return false;
  }
  if (args.num_experts() % granularity == 0) return true;
  job.Error({"num-experts", kGranularity},
            absl::StrFormat("--num-experts %d is not a multiple of --%s %d. Make it one.",
                            args.num_experts(), kGranularity, granularity));
  return false;
}

void WarnOfAnotherStart(Job& job) {
  const v1::Args& args = job.args();
  const auto warn = [&job](const char* flag, std::string_view why, std::string_view fix) {
    job.Warning({kUpcycling, flag},
                absl::StrFormat("The upcycled model will not start at the dense one's loss, since "
                                "%s. To keep that loss, %s.",
                                why, fix));
  };
  const bool is_sigmoid = args.moe_router_score_function() == "sigmoid";
  if (args.moe_router_topk() % args.moe_upcycling_granularity() != 0) {
    warn("moe-router-topk", "a token gets only part of a copy of the MLP",
         "make --moe-router-topk a multiple of --moe-upcycling-granularity");
  } else if (is_sigmoid ? args.moe_router_topk() == 1 : args.moe_router_pre_softmax()) {
    warn(is_sigmoid ? "moe-router-topk" : "moe-router-pre-softmax",
         "a token's routing weights have no fixed sum",
         "route to two experts or more, without --moe-router-pre-softmax");
  } else if (args.has_moe_router_group_topk() && args.has_moe_router_num_groups() &&
             args.num_experts() / args.moe_router_num_groups() % args.moe_upcycling_granularity() !=
                 0) {
    warn("moe-router-num-groups", "a routing group holds only part of a copy of the MLP",
         "give each group a multiple of --moe-upcycling-granularity experts");
  } else if (args.has_moe_expert_capacity_factor()) {
    warn("moe-expert-capacity-factor", "full experts drop tokens",
         "remove --moe-expert-capacity-factor");
  }
}

// The run goes on with the experts that it has.
void CheckUpcycledRun(const v1::Args& saved, Job& job) {
  v1::Args& args = job.mutable_args();
  if (!args.has_moe_ffn_hidden_size()) args.set_moe_ffn_hidden_size(saved.moe_ffn_hidden_size());
  if (!saved.moe_use_upcycling()) {
    return job.Warning(
        {kUpcycling, "load"},
        "The checkpoint has experts already, so --moe-use-upcycling does nothing. Remove it.");
  }
  const int granularity = std::max(1, saved.moe_upcycling_granularity());
  if (!args.has_moe_upcycling_granularity()) args.set_moe_upcycling_granularity(granularity);
  if (args.moe_upcycling_granularity() == granularity) return;
  job.Error(
      {kGranularity, "load"},
      absl::StrFormat("--%s is %d, and the run that goes on was upcycled with %d. Use that, or "
                      "give --save a new folder.",
                      kGranularity, args.moe_upcycling_granularity(), granularity));
}

void CheckUpcycling(Job& job) {
  v1::Args& args = job.mutable_args();
  job.WarnIfIdle({kGranularity}, args.moe_use_upcycling(), kUpcycling);
  if (!args.moe_use_upcycling()) return;
  job.Requires(kUpcycling, "num-experts", "that is how many it makes");
  job.Requires(kUpcycling, "load", "that names the dense model");
  job.Excludes(kUpcycling, "lora-target-modules", "frozen copies would never grow apart");
  if (args.stage() == "dpo") job.Excludes(kUpcycling, "stage", "DPO's reference would be dense");
  if (!args.has_num_experts() || args.load().empty() || !job.facts().load_is_known()) return;

  const v1::Args saved = SavedFlags(job.facts());
  if (saved.has_num_experts() && job.resumes()) {
    CheckUpcycledRun(saved, job);
  } else if (job.facts().has_adapter()) {
    job.Error({kUpcycling, "load"},
              "--moe-use-upcycling takes no LoRA adapters. Merge them with `ballast export`, and "
              "load that.");
  } else if (saved.has_num_experts() || !saved.has_ffn_hidden_size() || !args.finetune()) {
    job.Error({kUpcycling, "load"},
              "--moe-use-upcycling needs a dense model in --load, and a --save folder of its own. "
              "Give it those, or remove the switch.");
  } else if (CutMlp(saved.ffn_hidden_size(), job)) {
    WarnOfAnotherStart(job);
    if (args.moe_upcycling_granularity() == 1 && !args.moe_router_pre_softmax()) return;
    job.Note({kUpcycling},
             "Only the experts' output matrices are scaled to undo the routing weights. Megatron "
             "scales their input matrices too, which changes the activations.");
  }
}

Patches UpcyclingPatches(const v1::Args& args) {
  if (!args.moe_use_upcycling() || !args.finetune()) return {};
  Patches patches(1);
  patches[0].mutable_upcycling()->set_granularity(args.moe_upcycling_granularity());
  return patches;
}

}  // namespace

Feature UpcyclingFeature() {
  return {.name = kUpcycling, .level = 0, .check = CheckUpcycling, .patches = UpcyclingPatches};
}

}  // namespace ballast::features
