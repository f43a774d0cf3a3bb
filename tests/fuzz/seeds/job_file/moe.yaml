name: a
world-size: 4
args:
  num-layers: 4
  hidden-size: 64
  num-attention-heads: 4
  seq-length: 32
  micro-batch-size: 2
  train-iters: 10
  lr: 1e-3
  num-experts: 8
  moe-layer-freq: [0, 1, 1, 1]
  expert-model-parallel-size: 2
  bf16: yes
  use-distributed-optimizer: true
  reuse-fp32-param: on
  enable-expert-placement: true
  split: 90,5,5
  data-path: corpus.txt
