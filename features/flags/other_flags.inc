// The table of flags that Ballast knows and does not declare. other_flags.h explains the entries.

// Flag aliases.
FlagGroup{.answer = Answer::kRename, .flags = R"(
  disable-pad-vocab-size>make-vocab-size-divisible-by=1
  encoder-seq-length>seq-length
  layernorm-epsilon>norm-epsilon
  moe-intermediate-size>moe-ffn-hidden-size
  multi-head-latent-attention>multi-latent-attention
  n-group>moe-router-num-groups
  muon-use-nesterov>muon-nesterov
  neat-pack>pack=true
  no-pad-vocab-size>make-vocab-size-divisible-by=1
  null-tokenizer-eod-id>eod-id
  o2-gradient>grad-reduce-in-bf16
  o2-optimizer>exp-avg-dtype=bf16,exp-avg-sq-dtype=bf16
  partial-rotary-factor=0>rotary-percent
  persistent-save-interval>save-interval
  qk-nope-head-dim>qk-head-dim
  qk-rope-head-dim>qk-pos-emb-head-dim
  recompute-activations>recompute-granularity=selective
  rope-scaling-beta-fast>beta-fast
  rope-scaling-beta-slow>beta-slow
  routed-scaling-factor>moe-router-topk-scaling-factor
  sft>stage=sft
  shared-expert-gate>moe-shared-expert-gate
  swiglu-limit=0>activation-func-clamp-value
  topk-group>moe-router-group-topk
  use-custom-fsdp>use-megatron-fsdp
  use-glm-rope>rotary-interleaved
  use-rope-scaling>rope-scaling-type=llama3
  use-torch-fsdp2>use-megatron-fsdp
)"},
FlagGroup{.answer = Answer::kDerive, .flags = R"(
  add-rmsnorm-offset interleave-sliding-window mtp-detach-heads mtp-use-repeated-layer
  rotary-seq-len-interpolation-factor=1 sliding-window tokenizer-padding-side=right
  attention-mask-type calculate-per-token-loss cp-attention-mask-type input-embeds-norm
  is-instruction-dataset is-pairwise-dataset
  lr-decay-samples lr-warmup-samples=0 lr-wsd-decay-samples moe-layer-freq:-1
  moe-router-load-balancing-type:group_limited_greedy moe-router-load-balancing-type:noaux_tc
  moe-router-load-balancing-type:pai_megatron_aux_loss moe-router-load-balancing-type:softmax_topk
  mscale mscale-all-dim n-shared-experts=0 no-bias-gelu-fusion no-position-embedding norm-topk-prob
  optimizer:dist_muon
  position-embedding-type:yarn recompute-num-layers:0 rope-scaling-original-max-position-embeddings
  rope-type rotary-scaling-factor seq-aux train-samples yarn-beta-fast yarn-beta-slow
  yarn-original-max-position-embeddings
)"},

// Flags that cannot change a result.
FlagGroup{.answer = Answer::kNote, .subject = "Ballast chooses its own kernels", .flags = R"(
  ai-framework attention-backend batch-invariant-mode coc-fused-kernel coc-mode coc-parallel-num
  cross-entropy-fusion-impl cross-entropy-loss-fusion cuda-graph-impl cuda-graph-modules
  cuda-graph-scope cuda-graph-warmup-steps disable-bf16-reduced-precision-matmul
  disable-clone-scatter-output-in-embedding disable-gloo-group disable-jit-fuser distributed-backend
  enable-cuda-graph enable-mla-absorb enable-token-rearrange-opt external-cuda-graph
  flash-attention-version fp8-reuse-quantized-weight fused-residual-rmsnorm
  gemm-gradient-accumulation-fusion hccl-group-buffer hccl-group-buffer-adaptive hccl-op-mode
  mamba-chunk-size mla-down-proj-fusion mla-fa-without-pad mla-mm-split mlp-chunks-for-training
  moe-grouped-gemm moe-mlp-glu-interleave-size moe-permute-fusion moe-router-fusion
  moe-shared-expert-glu-interleave-size moe-single-grouped-bias moe-single-grouped-weight
  moe-use-legacy-grouped-gemm no-bias-dropout-fusion no-bias-swiglu-fusion
  no-clone-scatter-output-in-embedding no-gradient-accumulation-fusion no-masked-softmax-fusion
  no-persist-layer-norm no-rope-fusion onnx-safe optimizer-cuda-graph shape-order
  tokenizer-hf-no-use-fast tokenizer-not-use-fast transformer-impl trust-remote-code use-ascend-coc
  use-ascend-mc2 use-flash-attn use-fused-lightning-indexer use-fused-lightning-indexer-loss
  use-fused-mhc use-fused-moe-token-permute-and-unpermute use-fused-ring-attention-update
  use-fused-rmsnorm use-fused-rotary-pos-emb use-fused-swiglu use-fused-weighted-squared-relu
  use-fusion-attn-v2 use-grouped-gemm-for-dense-mlp use-grouped-gemm-for-shared-expert
  use-legacy-models:true use-mc2 use-mcore-models use-nccl-ub use-sparse-flash-attn
  use-te-activation-func use-transformer-engine-op-fuser use-triton-gdn use-triton-mhc
  use-triton-swiglu-limit
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast always works that way", .flags = R"(
  accumulate-allreduce-grads-in-fp32 apply-query-key-layer-scaling attention-softmax-in-fp32
  ddp-reduce-scatter-with-fp32-accumulation deterministic-mode exit-signal-handler
  handler-name:GeneralPretrainHandler load-main-params-from-ckpt log-validation-ppl-to-tensorboard
  moe-revert-type-after-topk npu-deterministic rmsnorm-weight-in-fp32 router-gating-in-fp32
  topk-softmax-in-fp32 use-cpu-initialization verify-integrity yarn-correction-range-round-to-int
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast needs no such tuning", .flags = R"(
  allow-ambiguous-pad-tokens create-all-gather-group data-cache-path data-impl
  dataloader-defer-npy-index-mmap dataloader-fast-cache-load ddp-average-in-collective
  ddp-num-buckets ddp-pad-buckets-for-high-nccl-busbw
  ddp-param-name-patterns-for-fp32-local-accumulation disable-align-grad-reduce
  disable-gloo-process-groups disable-manual-gc-eval disable-symmetric-registration
  disable-tp-comm-bulk-dgrad disable-tp-comm-bulk-wgrad disable-tp-comm-overlap-ag
  disable-tp-comm-overlap-rs disable-tp-comm-split-ag disable-tp-comm-split-rs
  distributed-timeout-seconds-after-init empty-unused-memory-level enable-experimental
  enable-share-memory high-priority-a2a-comm-stream high-priority-stream-groups
  init-model-with-meta-device input-jitter lazy-mpu-init local-rank manual-gc manual-gc-interval
  max-batch-size mid-level-dataset-surplus moe-allgather-overlap-comm moe-alltoall-overlap-comm
  moe-deepep-num-sms moe-enable-deepep moe-flex-dispatcher-backend moe-flex-dispatcher-num-sms
  moe-hybridep-num-blocks-permute moe-hybridep-num-blocks-unpermute moe-hybridep-num-sms
  moe-hybridep-num-sms-preprocessing moe-hybridep-pad-uneven-dispatch-inputs moe-ncclep-static-shape
  moe-ncclep-zero-copy moe-pad-expert-input-to-capacity moe-permutation-async-comm
  moe-permute-fusion-into-hybridep moe-shared-expert-overlap moe-token-dispatcher-type moe-zerc
  nccl-communicator-config-path no-align-grad-reduce no-align-param-gather
  no-async-tensor-model-parallel-allreduce no-create-attention-mask-in-dataloader no-manual-gc-eval
  no-mmap-bin-files no-overlap-p2p-communication no-scatter-gather-tensors-in-pipeline
  no-tp-comm-bulk-dgrad no-tp-comm-bulk-wgrad no-tp-comm-overlap-ag no-tp-comm-overlap-rs
  no-tp-comm-split-ag no-tp-comm-split-rs no-use-layer-wise-param-layout num-dataset-builder-threads
  num-workers output-prefix overlap-p2p-communication-warmup-flush
  overlap-param-gather-with-optimizer-step per-dataset-sequences-path
  pipeline-model-parallel-comm-backend sharp-enabled-group short-seq-prob symmetric-ar-type
  test-mode tiktoken-num-special-tokens tiktoken-pattern tp-comm-bootstrap-backend tp-comm-overlap
  tp-comm-overlap-cfg tp-comm-overlap-rs-dgrad train-sync-interval use-precision-aware-optimizer
  use-ring-exchange-p2p use-sharp variable-seq-lengths workers
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "--ddp-bucket-size and --param-gather-budget are all that tunes Ballast's sharding",
          .flags = R"(
  disable-strict-fsdp-dtensor-load enable-full-sharding-in-hsdp
  fsdp-db-use-persist-buf-on-alloc-fail fsdp-double-buffer fsdp-manual-registration
  megatron-fsdp-enable-fine-grained-param-gather megatron-fsdp-max-pool-double-buffer
  no-gradient-reduce-div-fusion no-strict-fsdp-dtensor-load outer-dp-sharding-strategy
  suggested-communication-unit-size torch-fsdp2-no-reshard-after-forward
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "offloaded state is always pinned, and streams through an update on the GPU",
          .flags = R"(
  no-pin-cpu-grads no-pin-cpu-params overlap-cpu-optimizer-d2h-h2d
  use-torch-optimizer-for-cpu-offload
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "the prediction modules are on the last stage, and never hold all their logits",
          .flags = "mtp-mem-efficient-logits mtp-standalone"},
FlagGroup{.answer = Answer::kNote,
          .subject = "context parallelism splits attention by heads as far as they divide, and then by queries",
          .flags = R"(
  context-parallel-algo cp-comm-type cp-window-size hierarchical-context-parallel-sizes
  hybrid-context-parallel kv-head-repeat-before-uly-alltoall max-seqlen-per-dp-cp-rank
  ulysses-degree-in-cp use-cp-send-recv-overlap
)"},
FlagGroup{.answer = Answer::kNote, .subject = "Muon always orthogonalizes whole matrices",
          .flags = "muon-tp-mode"},
FlagGroup{.answer = Answer::kNote, .subject = "Ballast does not write such reports", .flags = R"(
  app-tag-run-name app-tag-run-version config-logger-dir disable-flight-recorder-dump-on-timeout
  disable-flight-recorder-extra-dump-on-exec disable-flight-recorder-include-only-active
  disable-log-loss-scale-to-tensorboard disable-straggler-on-startup dump-param-to-param-group-map
  flight-recorder-dump-path flight-recorder-include-stack-trace flight-recorder-trace-buffer-size
  log-device-memory-used log-energy log-max-attention-logit log-memory-interval
  log-memory-to-tensorboard log-num-zeros-in-grad log-params-norm log-progress log-straggler
  log-timers-to-tensorboard log-world-size-to-tensorboard logging-level memory-snapshot-path
  moe-per-layer-logging moe-routing-trace-capture-hidden-states moe-routing-trace-capture-logits
  moe-routing-trace-dump-weights moe-routing-trace-max-training-iters moe-routing-trace-path
  no-barrier-with-level-1-timing no-flight-recorder-dump-on-timeout
  no-flight-recorder-extra-dump-on-exec no-flight-recorder-include-only-active
  no-log-loss-scale-to-tensorboard no-one-logger nvtx-ranges one-logger-async one-logger-project
  one-logger-run-name profile-level profile-record-shapes profile-with-cpu profile-with-memory
  profile-with-stack pytorch-profiler-collect-callstack pytorch-profiler-collect-chakra
  pytorch-profiler-collect-shapes record-memory-history record-shapes run-workload-inspector-server
  save-activations-interval save-dgrads-interval save-params-interval
  save-tokens-per-expert-interval save-wgrads-interval straggler-ctrlr-port straggler-minmax-count
  tensorboard-queue-size timing-log-level timing-log-option use-pytorch-profiler
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "trainers contact no tracker: with the Python package ballast-client, `python -m ballast track JOB --wandb-project NAME` forwards a submitted job's curves",
          .flags = "wandb-entity wandb-exp-name wandb-project wandb-save-dir"},
FlagGroup{.answer = Answer::kNote,
          .subject = "Ballast has one checkpoint format, and its random numbers have no state",
          .flags = R"(
  async-ckpt-cpu-priority async-ckpt-io-priority async-ckpt-use-cpu-shm async-strategy
  auto-detect-ckpt-format ckpt-assume-constant-structure ckpt-format ckpt-fully-parallel-load
  ckpt-fully-parallel-load-exchange-algo ckpt-fully-parallel-load-process-group
  ckpt-fully-parallel-save ckpt-fully-parallel-save-process-group
  disable-ckpt-load-validate-sharding-integrity dist-ckpt-format dist-ckpt-optim-fully-reshardable
  dist-ckpt-save-pre-mcore-014 dist-ckpt-strictness dist-ckpt-workers
  distrib-optim-fully-reshardable-mem-efficient no-ckpt-fully-parallel-save
  no-ckpt-load-validate-sharding-integrity no-load-rng no-save-rng te-rng-tracker use-dist-ckpt
  use-persistent-ckpt-worker
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "--load reads a Hugging Face folder as it is",
          .flags = "enable-hf2mg-convert mg-save-dir model-type-hf"},
FlagGroup{.answer = Answer::kNote,
          .subject = "Ballast tells a record's kind by its keys",
          .flags = R"(
  handler-name:AlpacaStyleInstructionHandler handler-name:AlpacaStylePairwiseHandler
  handler-name:OpenAIInstructionHandler handler-name:SharegptStyleInstructionHandler
  handler-name:SharegptStylePairwiseHandler overwrite-cache
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "conversations lie end to end, without padding",
          .flags = "cut-max-seqlen no-pad-to-seq-lengths pad-to-multiple-of padded-samples"},
FlagGroup{.answer = Answer::kNote,
          .subject = "every epoch shuffles all conversations, and only their tokens are read",
          .flags = "dataset-additional-keys full-shuffle-instruction-dataset"},
FlagGroup{.answer = Answer::kNote,
          .subject = "Ballast has its own LoRA kernels, and always saves the adapters alone",
          .flags = "lora-ckpt-filter lora-fusion"},
FlagGroup{.answer = Answer::kNote,
          .subject = "the other flags describe that layer in full",
          .flags = R"(
  spec:bailing_spec spec:deepseek_spec spec:gemma2_spec spec:local spec:qwen2_moe_spec
  spec:qwen3_spec mtp-spec
)"},
FlagGroup{.answer = Answer::kNote,
          .subject = "Ballast stops, saves and restarts a job by itself",
          .flags = R"(
  adlr-autoresume adlr-autoresume-interval calc-ft-timeouts enable-ft-package exit-signal
  exit-signal-handler-for-dataloader exit-signal-handler-for-training ft-num-warmup-iters
)"},

// Layouts that Ballast lacks. layouts.cc makes the changes that the advice speaks of.
FlagGroup{.answer = Answer::kWarn,
          .subject = "two-dimensional or uneven tensor parallelism",
          .advice = "Each tensor-parallel rank takes an equal share of the heads, with the same "
                    "results.",
          .flags = "tp-2d unaligned-linear",
          .settings = "tp-x tp-y"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "a chosen number of weight shards",
          .advice = "The results are the same. --use-megatron-fsdp shards the weights over all the "
                    "ranks that hold them.",
          .flags = R"(
  expert-tensor-parallel-num-weight-shards=1 tensor-parallel-num-weight-shards=1
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "Muon on each tensor-parallel shard by itself",
          .advice = "Each matrix is orthogonalized whole, as under duplicated, so the job is the "
                    "same in every layout. Under tensor parallelism it differs from Megatron's.",
          .flags = "muon-tp-mode:blockwise"},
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
  defer-embedding-wgrad-compute delay-wgrad-compute microbatch-group-size-per-virtual-pipeline-stage
  mla-up-proj-tp-overlap moe-fb-overlap overlap-dispatch-backward-with-experts-wgrad
  overlap-moe-expert-parallel-comm recompute-in-advance recompute-in-bubble use-pipe-experts
)",
          .settings = R"(
  ep-overlap-early-attn-memory-release pipe-experts-multi-data pipe-experts-multi-stream
  wgrad-deferral-limit
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "offloading or compression of activations",
          .advice = "They stay with their rank, with the same results; --recompute-granularity "
                    "full keeps fewer.",
          .flags = R"(
  adaptive-memory-optimization adaptive-recompute-device-size=-1 adaptive-recompute-device-swap
  compress-dense cpu-offloading-num-layers=0 fine-grained-activation-offloading
  mla-swap-core-attn-out moe-paged-stash swap-attention
)",
          .settings = R"(
  activation-offload-fraction cpu-offloading-retain-pinned-cpu-buffers
  delay-offload-until-cuda-graph delta-offload-bytes-across-pp-ranks
  fine-grained-offloading-max-inflight-offloads min-offloaded-tensor-size
  moe-paged-stash-buffer-size-factor-cpu moe-paged-stash-buffer-size-factor-cuda
  moe-paged-stash-page-size offload-modules swap-modules
)"},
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
FlagGroup{.answer = Answer::kWarn,
          .subject = "other orders or groupings of the ranks",
          .advice = "The ranks are laid out as the job's parallel sizes say, with the same "
                    "results.",
          .flags = R"(
  num-distributed-optimizer-instances=1 use-mp-args-from-checkpoint-args use-tp-pp-dp-mapping
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "checkpoints on each node's own storage",
          .advice = "--save must be a folder that all workers share, and they must all see the "
                    "data.",
          .flags = R"(
  no-shared-storage non-persistent-ckpt-type non-persistent-save-interval replication
)", .settings = R"(
  non-persistent-global-ckpt-dir non-persistent-local-ckpt-algo non-persistent-local-ckpt-dir
  replication-factor replication-jump
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "checkpoints that are kept beside the newest",
          .advice = "All are kept, unless --keep-checkpoints is set.",
          .flags = "save-retain-interval"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "checks of a step's results by running it again",
          .advice = "A step that is not finite is skipped, and `ballast selftest` checks a "
                    "device.",
          .flags = R"(
  check-for-large-grads check-for-spiky-loss check-weight-hash-across-dp-replicas-interval
  gpu-sniff-test-interval
)", .settings = R"(
  rerun-mode
)"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "reading through a storage client",
          .advice = "Every path is one of the file system's.",
          .flags = "enable-msc object-storage-cache-path",
          .settings = "disable-msc"},

FlagGroup{.answer = Answer::kWarn,
          .subject = "a loader that reshuffles each rank's own share",
          .advice = "Every epoch shuffles all the samples anew, whatever the layout.",
          .flags = "dataloader-type:cyclic"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "a loss on the prompts",
          .advice = "The model's own template is used, as there, but only its answers are trained.",
          .flags = "sft-tokenizer-prompt-format:default"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "rows that are longer than --seq-length",
          .advice = "A longer conversation is cut at its end, and counted.",
          .flags = "no-cut-token"},
FlagGroup{.answer = Answer::kWarn,
          .subject = "loading a model that lacks some tensors",
          .advice = "All must be there, apart from new adapters.",
          .flags = "load-checkpoint-loosely"},

// Number formats.
FlagGroup{.subject = "fp16 training", .advice = "Use --fp16 false --bf16 instead.",
          .flags = "fp16 fp16-lm-cross-entropy",
          .settings = "hysteresis initial-loss-scale loss-scale loss-scale-window min-loss-scale"},
FlagGroup{.subject = "FP8 training", .flags = R"(
  fp4-format fp4-param-gather fp8-format fp8-output-proj fp8-param-gather te-precision-config-file
  use-kitchen-attention
)",
          .settings = R"(
  disable-fp8-wgrad disable-stream-ckpt-dequant first-last-layers-bf16 fp4-quantizer-factory
  fp4-recipe fp8-amax-compute-algo fp8-amax-history-len fp8-interval fp8-margin
  fp8-quantizer-factory fp8-recipe keep-fp8-transpose-cache kitchen-attention-backend
  moe-router-padding-for-fp8 moe-router-padding-for-quantization no-fp8-wgrad no-stream-ckpt-dequant
  num-layers-at-end-in-bf16 num-layers-at-start-in-bf16 reuse-grad-buf-for-mxfp8-param-ag
)"},
FlagGroup{.subject = "other precisions for single tensors", .flags = R"(
  fp32-residual-connection init-norm-weight-in-fp32 main-grads-dtype=fp32 main-params-dtype=fp32
  megatron-fsdp-grad-comm-dtype=auto megatron-fsdp-main-grads-dtype=auto
  megatron-fsdp-main-params-dtype=fp32 moe-router-dtype=fp32 quant-grads
)"},
FlagGroup{.subject = "an FSDP configuration file, whose settings can change the precision",
          .flags = "fsdp2-config-path"},

// Attention and positions.
FlagGroup{.subject = "sparse attention", .flags = R"(
  enable-dsa-indexer experimental-attention-variant:dsa
)", .settings = R"(
  apply-rope-no-in-complex disable-dsa-indexer-rotate-activation disable-dsa-indexer-scoring-relu
  dsa-indexer-head-dim dsa-indexer-k-norm-epsilon dsa-indexer-k-norm-fp32 dsa-indexer-loss-coeff
  dsa-indexer-n-heads dsa-indexer-rope-interleaved dsa-indexer-skip-topk-offset dsa-indexer-topk
  dsa-indexer-topk-freq dsa-indexer-use-sparse-loss dsa-kernel-backend index-head-dim index-n-heads
  index-share-for-mtp-iteration index-skip-topk-offset index-topk index-topk-freq indexer-loss-coeff
  no-dsa-indexer-rotate-activation no-dsa-indexer-scoring-relu no-use-sparse-c8-indexer
)"},
FlagGroup{.subject = "gated delta net or Mamba layers", .flags = R"(
  experimental-attention-variant full-attention-interval=0 hybrid-layer-pattern
  hybrid-override-pattern is-hybrid-model no-enable-linear-qkv spec:mamba_spec spec:qwen3_next_spec
)", .settings = R"(
  disable-mamba-mem-eff-path linear-attention-freq linear-conv-kernel-dim linear-key-head-dim
  linear-num-key-heads linear-num-value-heads linear-value-head-dim mamba-d-conv mamba-expand
  mamba-head-dim mamba-inference-conv-states-dtype mamba-inference-ssm-states-dtype mamba-num-groups
  mamba-num-heads mamba-state-dim mamba-training-ssm-states-dtype mtp-hybrid-override-pattern
)"},
FlagGroup{.subject = "ALiBi, relative or multimodal positions", .flags = R"(
  position-embedding-type:alibi position-embedding-type:mrope position-embedding-type:relative
)", .settings = R"(
  alibi-fusion-attn-type mrope-section relative-attention-max-distance
  relative-attention-num-buckets square-alibi-mask
)"},
FlagGroup{.subject = "LongRoPE", .flags = "rope-scaling-type:longrope",
          .settings = "long-factor long-mscale longrope-freqs-type short-factor short-mscale"},
FlagGroup{.subject = "rotary scaling other than llama3, YaRN and linear",
          .flags = "dynamic-factor=1 no-rope-freq rope-scaling-type:plm"},

// Layers.
FlagGroup{.subject = "DeepSeek-V4's layers", .flags = R"(
  compress-ratios enable-mhc kv-compress moe-router-score-function:sqrtsoftplus n-hash-layers=0
  position-embedding-type:deepseek4 sliding-window-size spec:deepseek4_spec
)", .settings = "compress-rope-theta hc-mult o-groups o-lora-rank original-seq-len rope-factor"},
FlagGroup{.subject = "LongCat's layers", .flags = R"(
  enable-mla-scale-kv-lora enable-mla-scale-q-lora num-zero-experts=0 spec:longcat_spec
)"},
FlagGroup{.subject = "residual connections that start after the norm",
          .flags = "apply-residual-connection-post-layernorm"},
FlagGroup{.subject = "a model with norms added or left out at its ends",
          .flags = "embed-layernorm no-post-layer-norm"},
FlagGroup{.subject = "other scales for attention's scores or the residual branches",
          .flags = R"(
  qk-clip qk-l2-norm scale-depth use-mup
)", .settings = R"(
  mup-attn-scale-power mup-base-head-dim mup-base-hidden-size mup-embedding-mult mup-output-mult
  mup-width-mult qk-clip-alpha qk-clip-threshold
)"},
FlagGroup{.subject = "a bias on the attention's output or the logits alone",
          .flags = "add-dense-bias add-output-layer-bias skip-bias-add"},
FlagGroup{.subject = "the layers of another model family",
          .advice = "Remove it only if the other flags describe the layer in full.",
          .flags = "spec"},
FlagGroup{.subject = "layers that differ from each other",
          .flags = R"(
  heterogeneous-layers-config-encoded-json heterogeneous-layers-config-path
)"},

// Routing.
FlagGroup{.subject = "DeepSpeed's MoE layer", .flags = "moe-model-type=megatron_moe",
          .settings = "moe-train-capacity-factor noisy-gate-policy"},
FlagGroup{.subject = "SparseMixer, Sinkhorn or quantile routing", .flags = R"(
  moe-router-load-balancing-type:quantile_balancing moe-router-load-balancing-type:sinkhorn
  moe-router-load-balancing-type:sparsemixer_topk
)", .settings = R"(
  moe-router-quantile-balancing-ema
)"},
FlagGroup{.subject = "balancing losses over devices, traffic or the global batch", .flags = R"(
  moe-comm-aux-loss-coeff=0 moe-device-level-aux-loss-coeff=0
  moe-router-load-balancing-type:global_aux_loss
)"},
FlagGroup{.subject = "noise in the router",
          .flags = R"(
  moe-enable-routing-replay moe-input-jitter-eps=0 moe-router-force-biased
  moe-router-force-load-balancing
)"},
FlagGroup{.subject = "a shared expert's gate for each channel",
          .flags = "shared-expert-gate-output-dimension=1"},
FlagGroup{.subject = "other forms of the expert layer",
          .flags = R"(
  moe-apply-probs-on-input moe-expert-rank-capacity-factor moe-latent-size
)"},

// Training.
FlagGroup{.subject = "optimizers other than AdamW and Muon",
          .advice = "Choose adam, or for --optimizer also muon.",
          .flags = "optimizer:lion optimizer:sgd muon-scalar-optimizer=adam",
          .settings = "lion-beta1 lion-beta2 sgd-momentum"},
FlagGroup{.subject = "a learning rate of the embeddings' own", .flags = "decoupled-lr",
          .settings = "decoupled-min-lr"},
FlagGroup{.subject = "a schedule for the weight decay",
          .flags = "end-weight-decay start-weight-decay weight-decay-incr-style=constant"},
FlagGroup{.subject = "a batch size that follows the number of ranks",
          .advice = "Choose a --global-batch-size that the ranks divide.",
          .flags = "decrease-batch-size-if-needed"},
FlagGroup{.subject = "a blend of data for each phase of training",
          .flags = "phase-transition-iterations"},
FlagGroup{.subject = "other initial weights",
          .flags = R"(
  data-parallel-random-init embedding-init-method-std init-method-xavier-uniform no-initialization
)"},
FlagGroup{.subject = "other orders of the samples", .flags = "dataloader-type=single"},
FlagGroup{.subject = "repair of a failed rank in place",
          .advice = "Remove it: a job restarts from its last checkpoint by itself.",
          .flags = "enable-hbmfault-repair enable-high-availability inprocess-restart",
          .settings = R"(
  inprocess-active-world-size inprocess-barrier-timeout inprocess-completion-timeout
  inprocess-empty-cuda-cache inprocess-granularity inprocess-hard-timeout
  inprocess-heartbeat-interval inprocess-heartbeat-timeout inprocess-last-call-wait
  inprocess-max-iterations inprocess-monitor-process-interval inprocess-monitor-thread-interval
  inprocess-progress-watchdog-interval inprocess-soft-timeout inprocess-termination-grace-time
)"},
FlagGroup{.subject = "an export with every checkpoint",
          .advice = "Remove it, and run `ballast export` on the checkpoints that you want.",
          .flags = "enable-mg2hf-convert", .settings = "hf-cfg-dir"},
FlagGroup{.subject = "weight decay on the QK norms",
          .flags = "apply-wd-to-qk-layernorm no-weight-decay-cond-type"},
FlagGroup{.subject = "frozen layers, or steps that a tracker file or an override chooses",
          .flags = R"(
  freeze-all-layers override-ckpt-iteration result-rejected-tracker-filename
)"},
FlagGroup{.subject = "other ways to evaluate",
          .advice = "Remove it: each evaluation takes --eval-iters of the job's own batches.",
          .flags = R"(
  eval-global-batch-size eval-micro-batch-size full-validation multiple-validation-sets
  start-eval-at-iter
)", .settings = R"(
  validation-set-names
)"},
FlagGroup{.subject = "lists of data or flags in other files",
          .advice = "Give the flags themselves, or put them in a job file.",
          .flags = "data-args-path per-split-data-args-path yaml-cfg"},
FlagGroup{.subject = "masks from the index's document boundaries",
          .advice = "Use --reset-attention-mask, which goes by the end-of-document token.",
          .flags = "dataloader-inter-document-masking"},
FlagGroup{.subject = "fill-in-the-middle samples",
          .flags = "fim-data",
          .settings = R"(
  fim-eod-token fim-fragment-rate fim-middle-token fim-no-prefix fim-pad-token fim-prefix-token
  fim-rate fim-split-sample fim-spm-rate fim-suffix-token
)"},
FlagGroup{.subject = "changes to a tokenizer",
          .flags = R"(
  disable-tokenizer-sentencepiece-ignore-extra-whitespaces
  disable-use-tokenizer-model-from-checkpoint-args
  no-tokenizer-sentencepiece-ignore-extra-whitespaces no-use-tokenizer-model-from-checkpoint-args
  null-tokenizer-pad-id=-1 tokenizer-metadata tokenizer-sentencepiece-legacy
  tokenizer-special-tokens vocab-extra-ids=0
)"},
FlagGroup{.subject = "converting Megatron's checkpoints",
          .advice = "Remove it; `ballast export` writes a Hugging Face folder.",
          .flags = "ckpt-convert-format",
          .settings = "ckpt-convert-save ckpt-convert-update-legacy-dist-opt-format"},
FlagGroup{.subject = "injected faults",
          .flags = R"(
  error-injection-rate=0 fake-process-group fault-injector-num-ranks fault-injector-ranks
)", .settings = R"(
  error-injection-type fault-injector-delay-start-iteration fault-injector-fault-delay
  fault-injector-fault-probabilities fault-injector-fault-types fault-injector-mtti-seconds
  fault-injector-offset-seconds fault-injector-seed
)"},
FlagGroup{.subject = "flags that Megatron has withdrawn",
          .advice = "Use --micro-batch-size, --recompute-granularity, "
                    "--tensor-model-parallel-size or --lr-warmup-fraction.",
          .flags = "batch-size checkpoint-activations model-parallel-size warmup"},
FlagGroup{.subject = "a launcher's flags",
          .advice = "Ballast starts the ranks itself: give their total as --world-size.",
          .flags = R"(
  local-worker-num master-addr master-port nnodes node-rank nproc-per-node rdzv-backend
  rdzv-endpoint rdzv-id standalone worker-num
)"},

// Other kinds of job.
FlagGroup{.subject = "other kinds of record", .flags = "handler-name"},
FlagGroup{.subject = "templates in upstream's own forms",
          .advice = "Give --chat-template a Jinja file instead.",
          .flags = "prompt-type-path sft-tokenizer-prompt-format"},
FlagGroup{.subject = "a quantized base, or more to train than LoRA's adapters",
          .flags = "lora-modules-to-save qlora",
          .settings = "lora-register-forward-hook qlora-save-dequantize"},
FlagGroup{.subject = "inference as a job", .advice = "Use `ballast generate` instead.",
          .flags = "inference-max-seq-length max-new-tokens", .settings = R"(
  cache-mla-latents decode-only-cuda-graphs enable-chunked-prefill flash-decode
  inference-batch-times-seqlen-threshold inference-coordinator-port
  inference-cuda-graph-all-prefills inference-cuda-graph-max-tokens inference-cuda-graph-scope
  inference-disable-ep-consensus inference-disable-triton-nvls-kernels inference-dynamic-batching
  inference-dynamic-batching-async-sched-mode inference-dynamic-batching-block-size
  inference-dynamic-batching-buffer-size-gb
  inference-dynamic-batching-cuda-graph-mixed-prefill-count
  inference-dynamic-batching-cuda-graph-sizing-distribution inference-dynamic-batching-logprobs-mode
  inference-dynamic-batching-mamba-memory-ratio inference-dynamic-batching-max-requests
  inference-dynamic-batching-max-tokens inference-dynamic-batching-num-cuda-graphs
  inference-dynamic-batching-paused-buffer-size-gb inference-dynamic-batching-prefix-caching
  inference-dynamic-batching-prefix-caching-coordinator-policy
  inference-dynamic-batching-prefix-caching-eviction-policy
  inference-dynamic-batching-prefix-caching-mamba-gb
  inference-dynamic-batching-prefix-caching-routing-alpha
  inference-dynamic-batching-sampling-backend
  inference-dynamic-batching-track-generated-token-events
  inference-dynamic-batching-track-paused-request-events
  inference-dynamic-batching-unified-memory-level inference-fuse-tp-communication
  inference-grouped-gemm-backend inference-logging-step-interval inference-max-requests
  inference-moe-disable-fused-quant-kernels inference-moe-token-dispatcher-type
  inference-rng-tracker inference-shards inference-text-gen-server-logging
  inference-use-synchronous-zmq-collectives inference-wandb-logging max-tokens-to-oom
  mlp-chunks-for-prefill moe-pad-experts-for-cuda-graph-inference nccl-all-reduce-for-prefill
  no-inference-disable-ep-consensus no-inference-dynamic-batching-prefix-caching
  no-inference-text-gen-server-logging no-inference-use-synchronous-zmq-collectives
  no-inference-wandb-logging num-speculative-tokens use-legacy-static-engine
  use-same-sampling-seed-across-dp-ranks
)"},
FlagGroup{.subject = "reinforcement learning",
          .flags = "perform-rl-step",
          .settings = R"(
  grpo-clamp-eps-lower grpo-clamp-eps-upper grpo-entropy-term-weight
  grpo-filter-groups-with-same-reward grpo-group-size grpo-iterations grpo-kl-beta
  grpo-prompts-per-step langrl-env-config no-rl-inference-logprobs-is-correction
  no-rl-offload-inference-model-weights-when-idle no-rl-partial-rollouts no-rl-persist-cuda-graphs
  no-rl-skip-bos-token no-rl-training-cuda-graphs no-rl-use-sequence-packing
  no-rl-verify-model-weights-swap refit-method rl-consumption-granularity rl-default-temperature
  rl-default-top-k rl-default-top-p rl-generation-lag rl-importance-sampling-truncation-coef
  rl-inference-expert-model-parallel-size rl-inference-expert-tensor-model-parallel-size
  rl-inference-logprobs-is-correction rl-inference-model-unified-memory-level rl-inference-parsers
  rl-inference-pipeline-model-parallel-size rl-inference-tensor-model-parallel-size
  rl-kv-cache-management-mode rl-offload-inference-model-weights-when-idle
  rl-offload-optimizer-during-inference rl-partial-rollouts rl-persist-cuda-graphs rl-profile
  rl-profile-dir rl-prompts-per-eval rl-sequence-packing-algo
  rl-sequence-packing-max-sequences-per-bin rl-skip-bos-token rl-submission-granularity
  rl-training-cuda-graphs rl-use-sequence-packing rl-verify-model-weights-swap
)"},
FlagGroup{.subject = "distillation from saved logits",
          .flags = "logits-load-dir logits-save-dir logits-save-top-k logits-save-top-p",
          .settings = R"(
  logits-load-decode-threads logits-load-ignore-errors logits-load-kd-loss-alpha
  logits-load-msc-prefetch-depth logits-load-prefetch-factor logits-save-dtype
  logits-save-top-p-min-k
)"},
FlagGroup{.subject = "BERT, retrieval or vision models",
          .flags = R"(
  bert-load block-data-path embedding-path evidence-data-path ict-head-size ict-load
  output-bert-embeddings titles-data-path vision-pretraining
)", .settings = R"(
  bert-embedder-type bert-no-binary-head biencoder-projection-dim
  biencoder-shared-query-context-model classes-fraction data-per-class-fraction dino-bottleneck-size
  dino-freeze-last-layer dino-head-hidden-size dino-local-crops-number dino-local-img-size
  dino-norm-last-layer dino-teacher-temp dino-warmup-teacher-temp dino-warmup-teacher-temp-epochs
  head-lr-mult indexer-batch-size indexer-log-interval iter-per-epoch mask-factor mask-prob
  mask-type no-data-sharding num-channels num-classes query-in-block-prob
  retriever-report-topk-accuracies retriever-score-scaling sample-rate swin-backbone-type
  use-one-sent-docs vision-backbone-type vision-pretraining-type
)"},
FlagGroup{.subject = "multimodal or encoder-decoder models", .flags = R"(
  allow-missing-vision-projection-checkpoint dataloader-save dataset-provider decoder-num-layers
  decoder-seq-length disable-vision-class-token encoder-num-layers freeze-LM freeze-ViT
  image-tag-type img-h img-w language-model-checkpoint language-model-type max-num-tiles
  model-provider patch-dim pixel-shuffle prompt-path recompute-vision special-tokens
  tokenizer-prompt-format use-area-weighted-aspect-ratio use-loss-scaling use-te use-thumbnail
  use-tile-tags use-tiling vision-model-type
)"},
