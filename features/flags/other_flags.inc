// The table of flags that Ballast knows and does not implement. See `Group` in other_flags.cc.
Group{false, "has no effect: Ballast chooses its own kernels",
      R"(
  ai-framework attention-backend coc-fused-kernel cross-entropy-loss-fusion disable-gloo-group
  distributed-backend enable-mla-absorb enable-token-rearrange-opt fp8-reuse-quantized-weight
  gemm-gradient-accumulation-fusion hccl-op-mode mamba-chunk-size mla-fa-without-pad mla-mm-split
  moe-grouped-gemm moe-permute-fusion no-bias-dropout-fusion no-bias-gelu-fusion
  no-bias-swiglu-fusion no-gradient-accumulation-fusion no-masked-softmax-fusion no-rope-fusion
  shape-order tokenizer-not-use-fast transformer-impl use-ascend-coc use-ascend-mc2 use-flash-attn
  use-fused-lightning-indexer use-fused-lightning-indexer-loss use-fused-mhc
  use-fused-moe-token-permute-and-unpermute use-fused-ring-attention-update use-fused-rmsnorm
  use-fused-rotary-pos-emb use-fused-swiglu use-mcore-models use-nccl-ub use-sparse-flash-attn
  use-triton-gdn use-triton-mhc
)"},
Group{false, "has no effect: Ballast always works that way",
      R"(
  accumulate-allreduce-grads-in-fp32 attention-softmax-in-fp32 calculate-per-token-loss
  exit-signal-handler log-validation-ppl-to-tensorboard npu-deterministic rmsnorm-weight-in-fp32
  router-gating-in-fp32 topk-softmax-in-fp32 use-cpu-initialization
)"},
Group{false, "has no effect: it tunes machinery that Ballast does not have",
      R"(
  context-parallel-algo cp-window-size data-cache-path empty-unused-memory-level
  init-model-with-meta-device initial-loss-scale loss-chunk-size loss-compute-mode manual-gc
  manual-gc-interval moe-allgather-overlap-comm moe-alltoall-overlap-comm
  moe-pad-expert-input-to-capacity moe-permutation-async-comm moe-shared-expert-overlap
  moe-token-dispatcher-type no-create-attention-mask-in-dataloader no-mmap-bin-files
  no-shared-storage num-workers use-cp-send-recv-overlap
  use-precision-aware-optimizer variable-seq-lengths workers
)"},
Group{false, "has no effect: Ballast does not write that report",
      R"(
  log-num-zeros-in-grad log-params-norm log-throughput logging-level no-barrier-with-level-1-timing
  profile profile-level profile-ranks profile-record-shapes profile-save-path profile-step-end
  profile-step-start profile-with-cpu timing-log-level timing-log-option wandb-exp-name
  wandb-project wandb-save-dir
)"},
Group{false, "has no effect: Ballast has one checkpoint format, and its random numbers have no state",
      R"(
  auto-detect-ckpt-format ckpt-format no-load-rng no-save-rng
)"},
Group{true, "is not supported: Ballast loads only its own checkpoints, by --load",
      R"(
  enable-hf2mg-convert enable-mg2hf-convert hf-cfg-dir mg-save-dir model-type-hf
  pretrained-checkpoint
)"},
Group{true, "is not supported: Ballast lacks that way to place work or memory",
      R"(
  adaptive-memory-optimization adaptive-recompute-device-size=-1 adaptive-recompute-device-swap
  compress-dense context-parallel-size=1 data-parallel-sharding-strategy
  fsdp-double-buffer
  kv-head-repeat-before-uly-alltoall mla-swap-core-attn-out mla-up-proj-tp-overlap moe-fb-overlap
  moe-tp-extend-ep moe-zero-memory=disable mtp-mem-efficient-logits
  output-layer-slice-num=1 pipe-experts-multi-data
  pipe-experts-multi-stream recompute-in-advance recompute-mla-up-proj recompute-norm
  recompute-norm-num-layers schedules-method swap-attention swap-optimizer-times tp-2d tp-x tp-y
  ulysses-degree-in-cp unaligned-linear use-megatron-fsdp use-pipe-experts use-torch-fsdp2
)"},
Group{true, "is not supported, and ignoring it would change what is trained",
      R"(
  add-dense-bias add-output-layer-bias add-rmsnorm-offset apply-layernorm-1p
  apply-query-key-layer-scaling apply-rope-no-in-complex attention-mask-type=causal
  compress-ratios compress-rope-theta cp-attention-mask-type dataloader-type=single
  decoupled-lr decoupled-min-lr enable-dsa-indexer
  enable-hbmfault-repair enable-high-availability enable-mhc enable-mla-scale-kv-lora
  enable-mla-scale-q-lora encoder-seq-length end-weight-decay
  fp16 fp8-amax-compute-algo fp8-amax-history-len fp8-format
  fp8-param-gather fp8-recipe fsdp2-config-path full-attention-interval gelu-tanh handler-name
  hc-mult index-head-dim index-n-heads index-share-for-mtp-iteration
  index-skip-topk-offset index-topk index-topk-freq indexer-loss-coeff init-norm-weight-in-fp32
  input-embeds-norm input-jitter interleave-sliding-window kv-compress
  linear-key-head-dim linear-num-key-heads linear-num-value-heads linear-value-head-dim long-factor
  long-mscale longrope-freqs-type lr-decay-samples lr-warmup-samples mamba-d-conv
  mamba-expand mamba-head-dim mamba-num-groups mamba-state-dim moe-comm-aux-loss-coeff
  moe-device-level-aux-loss-coeff moe-input-jitter-eps moe-intermediate-size moe-model-type
  moe-router-dtype=fp32 moe-train-capacity-factor mtp-loss-scaling-factor mtp-num-layers mtp-spec
  n-hash-layers n-shared-experts no-check-for-nan-in-loss-and-grad
  no-enable-linear-qkv no-position-embedding no-use-sparse-c8-indexer norm-topk-prob
  num-zero-experts o-groups o-lora-rank o2-gradient o2-optimizer
  original-seq-len output-prefix
  partial-rotary-factor post-norm quant-grads
  query-pre-attn-scalar rope-factor
  rope-scaling-original-max-position-embeddings
  rotary-scaling-factor seq-aux shared-expert-gate short-factor
  short-mscale sliding-window-size spec squared-relu start-weight-decay swiglu-limit
  tiktoken-pattern train-samples use-glm-rope
  use-rope-scaling weight-decay-incr-style=constant
)"},
Group{true, "belongs to fine-tuning, inference or multimodal jobs, which Ballast does not run",
      R"(
  allow-missing-vision-projection-checkpoint dataloader-save dataset-provider decoder-seq-length
  disable-vision-class-token dpo-loss-type enable-thinking freeze-LM freeze-ViT image-tag-type img-h
  img-w inference-max-seq-length is-instruction-dataset is-pairwise-dataset
  language-model-checkpoint language-model-type lora-alpha lora-fusion lora-r lora-target-modules
  max-batch-size max-new-tokens max-num-tiles model-provider neat-pack no-pad-to-seq-lengths
  no-shuffle pack pad-to-multiple-of padded-samples patch-dim pixel-shuffle prompt-path prompt-type
  recompute-vision short-seq-prob special-tokens stage tokenizer-padding-side
  tokenizer-prompt-format use-area-weighted-aspect-ratio use-loss-scaling use-te use-thumbnail
  use-tile-tags use-tiling vision-model-type
)"},
