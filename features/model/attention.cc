#include "features/model/attention.h"

#include "absl/strings/str_format.h"

namespace ballast::features {
namespace {

constexpr const char* kLatent = "multi-latent-attention";
constexpr const char* kRopeScaling = "rope-scaling-type";

int KeyValueHeads(const v1::Args& args) {
  return args.group_query_attention() && !args.multi_latent_attention()
             ? args.num_query_groups()
             : args.num_attention_heads();
}

bool UsesRope(const v1::Args& args) { return args.position_embedding_type() == "rope"; }

int RopeDims(const v1::Args& args) {
  return args.multi_latent_attention()
             ? args.qk_pos_emb_head_dim()
             : static_cast<int>(args.kv_channels() * args.rotary_percent());
}

void CheckPositions(Job& job) {
  v1::Args& args = job.mutable_args();
  if (args.use_rotary_position_embeddings()) args.set_position_embedding_type("rope");
  job.WarnIfIdle({"rotary-base", "rotary-percent", "rotary-interleaved", "rope-scaling-type"},
                 UsesRope(args), "position-embedding-type", "rope");
  if (!args.has_max_position_embeddings() && args.has_seq_length()) {
    args.set_max_position_embeddings(args.seq_length());
  }
  if (args.seq_length() > args.max_position_embeddings()) {
    job.Error({"seq-length", "max-position-embeddings"},
              absl::StrFormat("--seq-length %d is above --max-position-embeddings %d. Raise the "
                              "second, or remove it.",
                              args.seq_length(), args.max_position_embeddings()));
  }
}

void CheckRopeScaling(Job& job) {
  v1::Args& args = job.mutable_args();
  const std::string& type = args.rope_scaling_type();
  job.WarnIfIdle({"rope-scaling-factor", "original-max-position-embeddings"}, !type.empty(),
                 kRopeScaling);
  job.WarnIfIdle({"low-freq-factor", "high-freq-factor"}, type == "llama3", kRopeScaling, "llama3");
  job.WarnIfIdle({"beta-fast", "beta-slow", "rope-scaling-mscale", "rope-scaling-mscale-all-dim",
                  "no-yarn-correction-range-round-to-int"},
                 type == "yarn", kRopeScaling, "yarn");
  if (type.empty()) return;
  if (type == "longrope" || type == "plm") {
    job.Error({kRopeScaling},
              absl::StrFormat("--%s %s is not supported: Ballast has llama3, yarn and linear "
                              "scaling, but not LongRoPE or PLM's. Choose one, or remove it.",
                              kRopeScaling, type));
  }
  if (type != "linear" && !args.has_original_max_position_embeddings()) {
    args.set_original_max_position_embeddings(type == "llama3" ? 8192 : 4096);
  }
  if (type == "llama3" && args.high_freq_factor() <= args.low_freq_factor()) {
    job.Error({"high-freq-factor", "low-freq-factor"},
              "--high-freq-factor is not above --low-freq-factor. Llama 3 has 4 and 1.");
  }
}

void CheckHeads(Job& job) {
  v1::Args& args = job.mutable_args();
  job.WarnIfIdle({"num-query-groups"}, args.group_query_attention(), "group-query-attention");
  if (!job.Usable({"num-attention-heads"})) return;
  const int heads = args.num_attention_heads();
  if (heads % KeyValueHeads(args) != 0) {
    job.Error({"num-attention-heads", "num-query-groups"},
              absl::StrFormat("--num-attention-heads %d is not a multiple of --num-query-groups "
                              "%d. Choose a number of groups that divides %d.",
                              heads, args.num_query_groups(), heads));
  }
  if (!args.has_kv_channels() && job.Usable({"hidden-size", "kv-channels"})) {
    if (args.hidden_size() % heads != 0) {
      job.Error({"hidden-size", "num-attention-heads"},
                absl::StrFormat("--hidden-size %d is not a multiple of --num-attention-heads %d. "
                                "Change one of them, or set --kv-channels.",
                                args.hidden_size(), heads));
      return;
    }
    args.set_kv_channels(args.hidden_size() / heads);
  }
  if (args.qk_layernorm_across_heads()) {
    job.Requires("qk-layernorm-across-heads", "qk-layernorm", "it only says what that normalizes");
  }
}

void CheckLatentAttention(Job& job) {
  const v1::Args& args = job.args();
  job.Excludes(kLatent, "qk-layernorm-across-heads", "its norms are those of the latents");
  if (args.group_query_attention()) {
    job.Note({"group-query-attention", kLatent},
             "--group-query-attention has no effect: under latent attention, all heads share the "
             "latent.");
  }
  job.Excludes(kLatent, "attention-output-gate", "its projections have no gate");
  job.Excludes(kLatent, "add-qkv-bias", "its projections have no bias");
  if (args.rotary_percent() != 1) {
    job.Excludes(kLatent, "rotary-percent", "--qk-pos-emb-head-dim gives its RoPE dimensions");
  }
  if (!UsesRope(args)) {
    job.Error({kLatent, "position-embedding-type"},
              "--multi-latent-attention has rotary positions. Add --position-embedding-type rope.");
  }
}

}  // namespace

void CheckAttention(Job& job) {
  CheckPositions(job);
  CheckRopeScaling(job);
  const v1::Args& args = job.args();
  const bool latent = args.multi_latent_attention();
  job.WarnIfIdle(
      {"q-lora-rank", "kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim", "v-head-dim"}, latent,
      kLatent);
  latent ? CheckLatentAttention(job) : CheckHeads(job);
  const bool known = latent || args.has_kv_channels();
  if (!known || !UsesRope(args) || (RopeDims(args) % 2 == 0 && RopeDims(args) > 0)) return;
  const char* const flag = latent ? "qk-pos-emb-head-dim" : "kv-channels";
  job.Error({flag, "position-embedding-type"},
            absl::StrFormat("RoPE rotates pairs of dimensions, and a head has %d RoPE dimensions. "
                            "Make that even by --%s%s.",
                            RopeDims(args), flag,
                            args.rotary_percent() < 1 ? " or --rotary-percent" : ""));
}

void DescribeAttention(const v1::Args& args, v1::LayerSpecPatch& spec) {
  spec.set_qk_norm(args.qk_layernorm());
  spec.set_qk_norm_across_heads(args.qk_layernorm_across_heads());
  spec.set_key_value_heads(KeyValueHeads(args));
  spec.set_rotary(UsesRope(args));
  if (!spec.rotary()) return;
  v1::LayerSpecPatch::Rotary& rope = *spec.mutable_rotation();
  rope.set_channels(RopeDims(args));
  rope.set_interleaved(args.rotary_interleaved() || args.multi_latent_attention());
  if (args.rope_scaling_type() == "llama3")
    rope.set_scaling(v1::LayerSpecPatch::Rotary::SCALING_LLAMA3);
  if (args.rope_scaling_type() == "yarn")
    rope.set_scaling(v1::LayerSpecPatch::Rotary::SCALING_YARN);
  if (args.rope_scaling_type() == "linear")
    rope.set_scaling(v1::LayerSpecPatch::Rotary::SCALING_LINEAR);
  if (!args.multi_latent_attention()) return;
  v1::LayerSpecPatch::LatentAttention& latent = *spec.mutable_latent_attention();
  latent.set_query_rank(args.q_lora_rank());
  latent.set_key_value_rank(args.kv_lora_rank());
  latent.set_still_channels(args.qk_head_dim());
  latent.set_value_channels(args.v_head_dim());
}

}  // namespace ballast::features
