# The job on which speed is measured: a Qwen3-MoE of 61.9 M parameters.
name: reference
threads-per-rank: 2
args:
  num-layers: 4
  hidden-size: 512
  seq-length: 512
  tokenizer-type: NullTokenizer
  vocab-size: 8192
  untie-embeddings-and-output-weights: true

  num-attention-heads: 8
  group-query-attention: true
  num-query-groups: 4
  qk-layernorm: true
  position-embedding-type: rope
  attention-dropout: 0

  num-experts: 16
  moe-router-topk: 2
  moe-ffn-hidden-size: 512
  swiglu: true
  disable-bias-linear: true
  normalization: RMSNorm
  norm-epsilon: 1.0e-6
  hidden-dropout: 0

  mock-data: true
  micro-batch-size: 4
  train-iters: 12
  lr: 1.0e-4
  bf16: true
  use-distributed-optimizer: true
  reuse-fp32-param: true
