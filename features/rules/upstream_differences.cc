#include <string>

#include "absl/strings/str_format.h"
#include "features/rules/rules.h"
#include "layout/range.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

void WarnOfLayerDifferences(Job& job) {
  const v1::Args& args = job.args();
  if (job.Named("openai-gelu") && args.openai_gelu() &&
      (args.disable_bias_linear() || job.Named("no-bias-gelu-fusion"))) {
    job.Warning(
        {"openai-gelu"},
        "Ballast uses GELU's tanh form for --openai-gelu. Megatron ignores that flag, and here "
        "uses the exact form. Remove it to train as Megatron does.");
  }
  if (args.mtp_num_layers() > 0 &&
      (job.Named("mtp-spec") || job.Named("mtp-mem-efficient-logits"))) {
    job.Warning({"mtp-num-layers"},
                "A prediction module takes the hidden state after the final norm, as in Megatron. "
                "MindSpeed-LLM takes it before, so its losses differ a little.");
  }
  if (job.Named("use-rope-scaling") && args.rope_scaling_type() == "llama3" &&
      args.rope_scaling_factor() != 8) {
    job.Warning({"rope-scaling-factor", "use-rope-scaling"},
                absl::StrFormat("Ballast honours --rope-scaling-factor %g. Megatron parses it, and "
                                "trains with 8. Make it 8 to train as Megatron does.",
                                args.rope_scaling_factor()));
  }
  const bool has_megatrons_yarn =
      args.multi_latent_attention() && job.Named("rotary-scaling-factor") &&
      args.rope_scaling_type() == "yarn" && args.rope_scaling_factor() > 1;
  const bool is_explicit = job.Named("mscale-all-dim") && args.original_max_position_embeddings() ==
                                                              args.max_position_embeddings();
  if (has_megatrons_yarn && !is_explicit) {
    job.Warning({"rotary-scaling-factor", "mscale-all-dim"},
                absl::StrFormat("This YaRN has --mscale-all-dim %g and an original length of %d, "
                                "as in Megatron Core 0.19. Up to 0.13 the first defaults to 1, and "
                                "the second is --max-position-embeddings. For that, give "
                                "--mscale-all-dim and --original-max-position-embeddings.",
                                args.rope_scaling_mscale_all_dim(),
                                args.original_max_position_embeddings()));
  }
}

void WarnOfTokenizerDifferences(Job& job) {
  const v1::Args& args = job.args();
  if (!job.Named("tokenizer-type") || job.Named("eod-id") || job.Named("null-tokenizer-eod-id"))
    return;
  if (args.tokenizer_type() == "NullTokenizer" && args.has_vocab_size()) {
    job.Warning({"tokenizer-type", "vocab-size"},
                absl::StrFormat("NullTokenizer has %d ids, and %d ends a document, as in Megatron "
                                "Core 0.19. Up to 0.17 it has one more, which is the end. For "
                                "that, raise --vocab-size by 1. --eod-id settles the matter.",
                                args.vocab_size(), args.vocab_size() - 1));
  } else if (args.tokenizer_type() == "SentencePieceTokenizer") {
    job.Warning(
        {"tokenizer-type"},
        "SentencePieceTokenizer ends a document with the model's own end token, as in Megatron "
        "Core 0.19. In 0.12 it appends four tokens, and ends with the new <EOD>. For data from "
        "that version, give --vocab-size and --eod-id.");
  }
}

// In these, upstream's results depend on the layout, and Ballast's never do.
void WarnOfLayoutDifferences(Job& job) {
  const v1::Args& args = job.args();
  const int tensor_ranks = args.tensor_model_parallel_size();
  const bool draws_weights = !job.facts().has_checkpoint() && !job.facts().imports();
  if (!args.noop_layers().empty() && draws_weights) {
    job.Warning({"noop-layers", "init-method-std"},
                "The output projections' initial weights are scaled by the number of real layers. "
                "MindSpeed counts --noop-layers too, so its are slightly smaller.");
  }
  const bool splits_context = args.context_parallel_size() > 1;
  if (args.has_moe_expert_capacity_factor() &&
      (splits_context || (args.sequence_parallel() && tensor_ranks > 1))) {
    job.Warning(
        {"moe-expert-capacity-factor",
         splits_context ? "context-parallel-size" : "sequence-parallel"},
        "An expert's capacity counts the whole micro-batch's tokens, so that no layout changes "
        "which are dropped. Megatron counts each rank's apart.");
  }
  if (splits_context && args.eod_mask_loss() && !args.has_stage()) {
    job.Note({"eod-mask-loss", "context-parallel-size"},
             "A micro-batch's loss is the mean over all its unmasked tokens, as on one rank. "
             "Megatron takes each context-parallel rank's mean apart.");
  }
  if (job.Given("padded-vocab-size") || !args.has_vocab_size() || !draws_weights) return;
  const int64_t multiple = int64_t{args.make_vocab_size_divisible_by()} * tensor_ranks;
  if (const int64_t rows = layout::RoundUp(args.vocab_size(), multiple);
      rows != args.padded_vocab_size()) {
    job.Warning(
        {"padded-vocab-size", "tensor-model-parallel-size"},
        absl::StrFormat("The embedding has %d rows in every layout. At this tensor-parallel size "
                        "Megatron pads it to %d. Give --padded-vocab-size to choose.",
                        args.padded_vocab_size(), rows));
  }
}

void NoteScheduleDifference(Job& job) {
  if (job.args().step_batch_size_schedule().empty() || !job.Named("train-iters")) return;
  job.Note({"step-batch-size-schedule", "train-iters"},
           "The learning-rate schedule's lengths count the job's own steps. Megatron's count steps "
           "of one micro-batch on each rank. Lengths in samples mean the same in both.");
}

void WarnOfTuningDifferences(Job& job) {
  const v1::Args& args = job.args();
  const bool is_upstreams = job.Named("is-instruction-dataset") || job.Named("sft");
  if (args.stage() == "sft" && is_upstreams && !job.Named("calculate-per-token-loss") &&
      args.global_batch_size() > args.micro_batch_size()) {
    job.Warning({"stage", "calculate-per-token-loss"},
                "The loss is the mean over all of a step's trained tokens, as under "
                "--calculate-per-token-loss. Without that flag, upstream weighs each micro-batch "
                "alike. Add it to say so.");
  }
  if (job.Named("pack") && args.pack() && is_upstreams && !job.Named("neat-pack")) {
    job.Warning({"pack", "neat-pack"},
                "Samples that Ballast packs never see each other, as under --neat-pack. Under "
                "--pack alone, MindSpeed-LLM's do. Add --neat-pack to say so.");
  }
  const std::string& type = args.prompt_type();
  if (type == "bailing_mini" || type == "glm4_moe" || type == "magistral") {
    job.Warning(
        {"prompt-type"},
        absl::StrFormat("For --prompt-type %s Ballast uses the tokenizer's own template, which may "
                        "differ from MindSpeed-LLM's. Check it with `ballast tokenize --chat`.",
                        type));
  }
}

}  // namespace

void WarnOfUpstreamDifferences(Job& job) {
  WarnOfTuningDifferences(job);
  WarnOfLayerDifferences(job);
  WarnOfTokenizerDifferences(job);
  WarnOfLayoutDifferences(job);
  NoteScheduleDifference(job);
  if (plan::FollowsMegatron(job.args())) return;
  job.Note(
      {"semantics-version"},
      "The job has --semantics-version 1, so its defaults and orders are those of Ballast 0.1.0, "
      "and not all Megatron's.");
}

}  // namespace ballast::features
