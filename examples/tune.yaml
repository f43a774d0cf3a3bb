# Teaches a chat model to answer like a ship's captain, with LoRA. Give it --load MODEL.
# conversations.jsonl is model-written.
name: captain
args:
  stage: sft
  data-path: conversations.jsonl
  seq-length: 256
  micro-batch-size: 4
  num-epochs: 3
  lr: 1.0e-3
  lora-target-modules: all-linear
  bf16: true
  save-interval: 10
  keep-checkpoints: 1
  log-interval: 5
