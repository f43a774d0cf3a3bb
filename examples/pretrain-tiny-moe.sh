#!/bin/bash
# A launch script in Megatron-LM's manner. Ballast reads it and executes none of it:
#   ballast run examples/pretrain-tiny-moe.sh --env GPUS_PER_NODE=1 -- 50

GPUS_PER_NODE=${GPUS_PER_NODE:-2}
TRAIN_ITERS=${1:-300}
HERE=$(dirname "$0")

MODEL_ARGS=(
    --num-layers 4
    --hidden-size 128
    --num-attention-heads 4
    --seq-length 128
    --swiglu
    --normalization RMSNorm
    --position-embedding-type rope
    --disable-bias-linear
    --num-experts 8
    --moe-router-topk 2
)
TRAINING_ARGS=(
    --micro-batch-size 4
    --global-batch-size $((4 * GPUS_PER_NODE))
    --train-iters "$TRAIN_ITERS"
    --lr 1.0e-3
    --bf16
)
if [ "$GPUS_PER_NODE" -gt 1 ]; then
    TRAINING_ARGS+=(--expert-model-parallel-size "$GPUS_PER_NODE" --use-distributed-optimizer)
fi

torchrun --nproc_per_node "$GPUS_PER_NODE" pretrain_gpt.py \
    "${MODEL_ARGS[@]}" \
    "${TRAINING_ARGS[@]}" \
    --data-path "$HERE/corpus.txt" \
    2>&1 | tee "train_$(date +%F).log"
