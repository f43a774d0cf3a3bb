// The table of flags that Ballast knows and does not declare. other_flags.h explains the entries.

// Flag aliases.
FlagGroup{.answer = Answer::kRename, .flags = R"(
  encoder-seq-length>seq-length
  layernorm-epsilon>norm-epsilon
  moe-intermediate-size>moe-ffn-hidden-size
  multi-head-latent-attention>multi-latent-attention
  n-group>moe-router-num-groups
  o2-gradient>grad-reduce-in-bf16
  o2-optimizer>exp-avg-dtype=bf16,exp-avg-sq-dtype=bf16
  partial-rotary-factor=0>rotary-percent
  qk-nope-head-dim>qk-head-dim
  qk-rope-head-dim>qk-pos-emb-head-dim
  recompute-activations>recompute-granularity=selective
  rope-scaling-beta-fast>beta-fast
  rope-scaling-beta-slow>beta-slow
  routed-scaling-factor>moe-router-topk-scaling-factor
  shared-expert-gate>moe-shared-expert-gate
  topk-group>moe-router-group-topk
  use-glm-rope>rotary-interleaved
  use-rope-scaling>rope-scaling-type=llama3
)"},
FlagGroup{.answer = Answer::kDerive, .flags = R"(
  attention-mask-type calculate-per-token-loss cp-attention-mask-type input-embeds-norm
  lr-decay-samples lr-warmup-samples=0 lr-wsd-decay-samples moe-layer-freq:-1
  moe-router-load-balancing-type:group_limited_greedy moe-router-load-balancing-type:noaux_tc
  moe-router-load-balancing-type:pai_megatron_aux_loss moe-router-load-balancing-type:softmax_topk
  mscale mscale-all-dim n-shared-experts=0 no-position-embedding norm-topk-prob
  position-embedding-type:yarn pretrained-checkpoint recompute-num-layers:0
  rope-scaling-original-max-position-embeddings rope-type rotary-scaling-factor seq-aux
  train-samples yarn-beta-fast yarn-beta-slow yarn-original-max-position-embeddings
)"},

// Flags that cannot change a result.
FlagGroup{.answer = Answer::kNote, .subject = "Ballast chooses its own kernels", .flags = R"(
  ai-framework attention-backend coc-fused-kernel coc-mode coc-parallel-num
  cross-entropy-fusion-impl cross-entropy-loss-fusion disable-gloo-group distributed-backend
  enable-mla-absorb enable-token-rearrange-opt fp8-reuse-quantized-weight
  gemm-gradient-accumulation-fusion hccl-group-buffer hccl-group-buffer-adaptive hccl-op-mode
  mamba-chunk-size mla-fa-without-pad mla-mm-split moe-grouped-gemm moe-permute-fusion
  moe-router-fusion moe-use-legacy-grouped-gemm no-bias-dropout-fusion no-bias-gelu-fusion
  no-bias-swiglu-fusion no-gradient-accumulation-fusion no-masked-softmax-fusion
  no-persist-layer-norm no-rope-fusion shape-order tokenizer-not-use-fast transformer-impl
  use-ascend-coc use-ascend-mc2 use-flash-attn use-fused-lightning-indexer
  use-fused-lightning-indexer-loss use-fused-mhc use-fused-moe-token-permute-and-unpermute
  use-fused-ring-attention-update use-fused-rmsnorm use-fused-rotary-pos-emb use-fused-swiglu
  use-fusion-attn-v2 use-legacy-models:true use-mc2 use-mcore-models use-nccl-ub
  use-sparse-flash-attn use-triton-gdn use-triton-mhc use-triton-swiglu-limit
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast always works that way", .flags = R"(
  accumulate-allreduce-grads-in-fp32 attention-softmax-in-fp32 deterministic-mode
  exit-signal-handler handler-name:GeneralPretrainHandler log-validation-ppl-to-tensorboard
  moe-revert-type-after-topk npu-deterministic rmsnorm-weight-in-fp32 router-gating-in-fp32
  apply-query-key-layer-scaling topk-softmax-in-fp32 use-cpu-initialization
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast needs no such tuning", .flags = R"(
  data-cache-path ddp-average-in-collective ddp-pad-buckets-for-high-nccl-busbw
  empty-unused-memory-level enable-experimental enable-share-memory init-model-with-meta-device
  input-jitter local-rank manual-gc manual-gc-interval max-batch-size moe-allgather-overlap-comm
  moe-alltoall-overlap-comm moe-enable-deepep moe-pad-expert-input-to-capacity
  moe-permutation-async-comm moe-shared-expert-overlap moe-token-dispatcher-type moe-zerc
  no-async-tensor-model-parallel-allreduce no-create-attention-mask-in-dataloader no-mmap-bin-files
  no-overlap-p2p-communication no-scatter-gather-tensors-in-pipeline no-shared-storage
  data-impl num-dataset-builder-threads num-workers output-prefix short-seq-prob tiktoken-pattern
  tp-comm-overlap use-precision-aware-optimizer variable-seq-lengths workers
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast does not write such reports", .flags = R"(
  log-memory-to-tensorboard log-num-zeros-in-grad log-params-norm log-progress
  log-timers-to-tensorboard log-world-size-to-tensorboard logging-level moe-per-layer-logging
  no-barrier-with-level-1-timing no-one-logger nvtx-ranges profile-level profile-record-shapes
  profile-with-cpu profile-with-memory profile-with-stack tensorboard-queue-size timing-log-level
  timing-log-option use-pytorch-profiler wandb-entity wandb-exp-name wandb-project wandb-save-dir
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "Ballast has one checkpoint format, and its random numbers have no state",
          .flags = R"(
  auto-detect-ckpt-format ckpt-assume-constant-structure ckpt-format ckpt-fully-parallel-load
  dist-ckpt-strictness no-ckpt-fully-parallel-save no-load-rng no-save-rng
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "--load reads a Hugging Face folder as it is",
          .flags = "enable-hf2mg-convert mg-save-dir model-type-hf"},
FlagGroup{.answer = Answer::kNote,
          .subject = "the other flags describe that layer in full",
          .flags = R"(
  spec:bailing_spec spec:deepseek_spec spec:local spec:qwen2_moe_spec spec:qwen3_spec
)"},

// Layouts that Ballast lacks. layouts.cc makes the changes that the advice speaks of.
FlagGroup{.answer = Answer::kWarn,
          .subject = "context parallelism",
          .advice = "Its ranks become data- or tensor-parallel ranks, with the same results.",
          .flags = "context-parallel-size=1",
          .settings = R"(
  context-parallel-algo cp-comm-type cp-window-size kv-head-repeat-before-uly-alltoall
  ulysses-degree-in-cp use-cp-send-recv-overlap
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "two-dimensional or uneven tensor parallelism",
          .advice = "Each tensor-parallel rank takes an equal share of the heads, with the same "
                    "results.",
          .flags = "tp-2d unaligned-linear",
          .settings = "tp-x tp-y"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "weights sharded by FSDP or ZeRO-3",
          .advice = "Each data-parallel rank holds its weights whole and shards the optimizer "
                    "state, as under --use-distributed-optimizer, with the same results.",
          .flags = "enable-zero3:true use-custom-fsdp use-megatron-fsdp use-torch-fsdp2",
          .settings =
              "data-parallel-sharding-strategy fsdp-double-buffer fsdp-manual-registration"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "expert groups that grow with the tensor group",
          .advice = "Whole experts spread over a stage's tensor- and data-parallel ranks, with "
                    "the same results.",
          .flags = "moe-extended-tp:true moe-tp-extend-ep"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "other ways to count a stage's layers",
          .advice = "The stages share the layers as evenly as they can, with the same results; "
                    "--num-layer-list chooses other shares.",
          .flags = R"(
  account-for-embedding-in-pipeline-split account-for-loss-in-pipeline-split
  pipeline-model-parallel-layout pipeline-num-transformer-layers
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "the DualPipeV schedule",
          .advice = "The stages run one-forward-one-backward, with the same results; "
                    "--num-virtual-stages-per-pipeline-rank 2 shortens their idle time.",
          .flags = "schedules-method"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "schedules that hide traffic or recomputation behind other work",
          .advice = "The same work runs in turn, with the same results.",
          .flags = R"(
  delay-wgrad-compute mla-up-proj-tp-overlap moe-fb-overlap overlap-moe-expert-parallel-comm
  recompute-in-advance recompute-in-bubble use-pipe-experts
)",
          .settings = "pipe-experts-multi-data pipe-experts-multi-stream"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "offloading of the optimizer's state",
          .advice = "The state stays with its rank, with the same results; "
                    "--use-distributed-optimizer and --reuse-fp32-param make it smaller.",
          .flags = "optimizer-cpu-offload swap-optimizer:true",
          .settings = "optimizer-offload-fraction swap-optimizer-times"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "offloading or compression of activations",
          .advice = "They stay with their rank, with the same results; --recompute-granularity "
                    "full keeps fewer.",
          .flags = R"(
  adaptive-memory-optimization adaptive-recompute-device-size=-1 adaptive-recompute-device-swap
  compress-dense mla-swap-core-attn-out swap-attention
)",
          .settings = "swap-modules"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "recomputation of other parts of a layer",
          .advice = "Their outputs are kept, with the same results; "
                    "--recompute-activation-function or --recompute-granularity full keeps less.",
          .flags = R"(
  distribute-saved-activations moe-layer-recompute moe-unperm2-mem-optim moe-zero-memory=disable
  recompute-mla-up-proj recompute-modules=core_attn recompute-norm
)",
          .settings = "moe-zero-memory-num-layers recompute-norm-num-layers"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "a choice of how the logits are sliced",
          .advice = "The loss is the same, and the memory estimate counts the logits.",
          .flags = "loss-compute-mode=default output-layer-slice-num=1",
          .settings = "loss-chunk-size"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "updates from gradients that are not finite",
          .advice = "Such a step is skipped, and a run of them ends the job. All others are the "
                    "same.",
          .flags = "no-check-for-nan-in-loss-and-grad"},

// Number formats.
FlagGroup{.subject = "fp16 training", .advice = "Use --fp16 false --bf16 instead.",
          .flags = "fp16 fp16-lm-cross-entropy",
          .settings = "hysteresis initial-loss-scale loss-scale loss-scale-window min-loss-scale"},
FlagGroup{.subject = "FP8 training", .flags = "fp8-format fp8-param-gather",
          .settings = "fp8-amax-compute-algo fp8-amax-history-len fp8-margin fp8-recipe"},
FlagGroup{.subject = "other precisions for single tensors", .flags = R"(
  fp32-residual-connection init-norm-weight-in-fp32 main-grads-dtype=fp32 main-params-dtype=fp32
  moe-router-dtype=fp32 quant-grads
)"},
FlagGroup{.subject = "an FSDP configuration file, whose settings can change the precision",
          .flags = "fsdp2-config-path"},

// Attention and positions.
FlagGroup{.subject = "sparse attention", .flags = "enable-dsa-indexer", .settings = R"(
  apply-rope-no-in-complex index-head-dim index-n-heads index-share-for-mtp-iteration
  index-skip-topk-offset index-topk index-topk-freq indexer-loss-coeff no-use-sparse-c8-indexer
)"},
FlagGroup{.subject = "sliding-window attention",
          .flags = "interleave-sliding-window sliding-window sliding-window-size window-size"},
FlagGroup{.subject = "gated delta net or Mamba layers", .flags = R"(
  full-attention-interval=0 hybrid-override-pattern no-enable-linear-qkv spec:mamba_spec
  spec:qwen3_next_spec
)", .settings = R"(
  linear-key-head-dim linear-num-key-heads linear-num-value-heads linear-value-head-dim
  mamba-d-conv mamba-expand mamba-head-dim mamba-num-groups mamba-state-dim
)"},
FlagGroup{.subject = "ALiBi, relative or multimodal positions", .flags = R"(
  position-embedding-type:alibi position-embedding-type:mrope position-embedding-type:relative
)", .settings = "alibi-fusion-attn-type square-alibi-mask"},
FlagGroup{.subject = "LongRoPE", .flags = "rope-scaling-type:longrope",
          .settings = "long-factor long-mscale longrope-freqs-type short-factor short-mscale"},
FlagGroup{.subject = "rotary scaling other than llama3 and YaRN", .flags = R"(
  dynamic-factor=1 no-rope-freq rope-scaling-type:plm rotary-seq-len-interpolation-factor=1
)"},

// Layers.
FlagGroup{.subject = "multi-token prediction", .flags = "mtp-num-layers=0",
          .settings = "mtp-loss-scaling-factor mtp-mem-efficient-logits mtp-spec"},
FlagGroup{.subject = "DeepSeek-V4's layers", .flags = R"(
  compress-ratios enable-mhc kv-compress moe-router-score-function:sqrtsoftplus n-hash-layers=0
  position-embedding-type:deepseek4 spec:deepseek4_spec
)", .settings = "compress-rope-theta hc-mult o-groups o-lora-rank original-seq-len rope-factor"},
FlagGroup{.subject = "LongCat's layers", .flags = R"(
  enable-mla-scale-kv-lora enable-mla-scale-q-lora num-zero-experts=0 spec:longcat_spec
)"},
FlagGroup{.subject = "norms after attention and the MLP",
          .flags = "apply-residual-connection-post-layernorm post-norm spec:gemma2_spec"},
FlagGroup{.subject = "norms whose gain is stored less one",
          .flags = "add-rmsnorm-offset apply-layernorm-1p"},
FlagGroup{.subject = "a model with norms added or left out at its ends",
          .flags = "embed-layernorm no-post-layer-norm"},
FlagGroup{.subject = "other scales for attention's scores or the residual branches",
          .flags = "attn-logit-softcapping query-pre-attn-scalar scale-depth"},
FlagGroup{.subject = "activations other than GELU and SwiGLU",
          .flags = "geglu gelu-tanh quick-geglu squared-relu swiglu-limit=0"},
FlagGroup{.subject = "a bias on the attention's output or the logits alone",
          .flags = "add-dense-bias add-output-layer-bias skip-bias-add"},
FlagGroup{.subject = "the layers of another model family",
          .advice = "Remove it only if the other flags describe the layer in full.",
          .flags = "spec"},

// Routing.
FlagGroup{.subject = "DeepSpeed's MoE layer", .flags = "moe-model-type=megatron_moe",
          .settings = "moe-train-capacity-factor noisy-gate-policy"},
FlagGroup{.subject = "SparseMixer, Sinkhorn or quantile routing", .flags = R"(
  moe-router-load-balancing-type:quantile_balancing moe-router-load-balancing-type:sinkhorn
  moe-router-load-balancing-type:sparsemixer_topk
)"},
FlagGroup{.subject = "balancing losses over devices, traffic or the global batch", .flags = R"(
  moe-comm-aux-loss-coeff=0 moe-device-level-aux-loss-coeff=0
  moe-router-load-balancing-type:global_aux_loss
)"},
FlagGroup{.subject = "noise in the router",
          .flags = "moe-input-jitter-eps=0 moe-router-force-load-balancing"},
FlagGroup{.subject = "a shared expert's gate for each channel",
          .flags = "shared-expert-gate-output-dimension=1"},

// Training.
FlagGroup{.subject = "optimizers other than AdamW", .flags = "optimizer=adam",
          .settings = "sgd-momentum"},
FlagGroup{.subject = "a learning rate of the embeddings' own", .flags = "decoupled-lr",
          .settings = "decoupled-min-lr"},
FlagGroup{.subject = "a schedule for the weight decay",
          .flags = "end-weight-decay start-weight-decay weight-decay-incr-style=constant"},
FlagGroup{.subject = "a batch size that ramps up", .flags = "rampup-batch-size"},
FlagGroup{.subject = "other initial weights",
          .flags = "data-parallel-random-init embedding-init-method-std init-method-xavier-uniform"},
FlagGroup{.subject = "other orders of the samples", .flags = "dataloader-type=single no-shuffle"},
FlagGroup{.subject = "repair of a failed rank in place",
          .advice = "Remove it: a job restarts from its last checkpoint by itself.",
          .flags = "enable-hbmfault-repair enable-high-availability"},
FlagGroup{.subject = "an export with every checkpoint",
          .advice = "Remove it, and run `ballast export` on the checkpoints that you want.",
          .flags = "enable-mg2hf-convert", .settings = "hf-cfg-dir"},

// Other kinds of job.
FlagGroup{.subject = "instruction or preference tuning", .flags = R"(
  dpo-loss-type enable-thinking handler-name is-instruction-dataset is-pairwise-dataset neat-pack
  no-pad-to-seq-lengths pack pad-to-multiple-of padded-samples prompt-type stage
)"},
FlagGroup{.subject = "samples that are padded on the left",
          .flags = "tokenizer-padding-side=right"},
FlagGroup{.subject = "LoRA", .flags = "lora-alpha lora-fusion lora-r lora-target-modules"},
FlagGroup{.subject = "inference as a job", .advice = "Use `ballast generate` instead.",
          .flags = "inference-max-seq-length max-new-tokens"},
FlagGroup{.subject = "multimodal or encoder-decoder models", .flags = R"(
  allow-missing-vision-projection-checkpoint dataloader-save dataset-provider decoder-num-layers
  decoder-seq-length disable-vision-class-token encoder-num-layers freeze-LM freeze-ViT
  image-tag-type img-h img-w language-model-checkpoint language-model-type max-num-tiles
  model-provider patch-dim pixel-shuffle prompt-path recompute-vision special-tokens
  tokenizer-prompt-format use-area-weighted-aspect-ratio use-loss-scaling use-te use-thumbnail
  use-tile-tags use-tiling vision-model-type
)"},
