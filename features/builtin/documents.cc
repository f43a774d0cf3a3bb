// "documents": what an end-of-document (EOD) token does within a sample.

#include "features/builtin/builtin.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

bool ResetsAtDocuments(const v1::Args& args) {
  return args.reset_attention_mask() || args.reset_position_ids();
}

// Megatron's RoPE does not read the position ids. Within a document's own attention they would
// change only the rounding.
bool IgnoresPositionIds(const v1::Args& args) {
  return args.position_embedding_type() == "rope" && !args.reset_attention_mask() &&
         plan::FollowsMegatron(args);
}

void CheckDocuments(Job& job) {
  const v1::Args& args = job.args();
  if (args.has_stage()) return;
  if (args.reset_position_ids() && IgnoresPositionIds(args)) {
    job.Warning(
        {"reset-position-ids", "reset-attention-mask"},
        "--reset-position-ids does nothing under RoPE, as in Megatron. In MindSpeed-LLM up to "
        "2.2 it keeps attention within a document; for that, add --reset-attention-mask.");
  }
  const bool fixed = args.fix_sub_seq_length() > 0;
  job.WarnIfIdle({"fix-sub-seq-length"}, !fixed || ResetsAtDocuments(args), "reset-attention-mask");
  const bool needs_end = args.eod_mask_loss() || (ResetsAtDocuments(args) && !fixed);
  if (needs_end && job.facts().has_tokenizer() && !args.has_eod_id()) {
    job.Error({"eod-id"},
              "The job treats the ends of documents apart, and its tokenizer names no token for "
              "them. Name one with --eod-id.");
  }
}

Patches DocumentsPatches(const v1::Args& args) {
  if (args.has_stage() || (!ResetsAtDocuments(args) && !args.eod_mask_loss())) return {};
  Patches patches(1);
  v1::DocumentsPatch& patch = *patches[0].mutable_documents();
  patch.set_reset_attention(args.reset_attention_mask());
  patch.set_reset_positions(args.reset_position_ids() && !IgnoresPositionIds(args));
  patch.set_mask_loss(args.eod_mask_loss());
  if (args.fix_sub_seq_length() > 0) patch.set_fixed_length(args.fix_sub_seq_length());
  return patches;
}

}  // namespace

Feature DocumentsFeature() {
  return {.name = "documents", .level = 0, .check = CheckDocuments, .patches = DocumentsPatches};
}

}  // namespace ballast::features
