"""Trains a Ballast plan's model with transformers and PyTorch, and prints its speed and memory.

The plan's effective flags come as JSON on standard input.
"""

import argparse
import json
import resource
import statistics
import sys
import time

import torch
from harness import WARM_UP_STEPS, Json
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM


def model_of(args: Json) -> torch.nn.Module:
    config = Qwen3MoeConfig(
        num_hidden_layers=args["num_layers"],
        hidden_size=args["hidden_size"],
        vocab_size=args["padded_vocab_size"],
        tie_word_embeddings=not args["untie_embeddings_and_output_weights"],
        num_attention_heads=args["num_attention_heads"],
        num_key_value_heads=args["num_query_groups"],
        head_dim=args["kv_channels"],
        num_experts=args["num_experts"],
        num_experts_per_tok=args["moe_router_topk"],
        moe_intermediate_size=args["moe_ffn_hidden_size"],
        norm_topk_prob=not args["moe_router_pre_softmax"],
        use_cache=False,
    )
    return Qwen3MoeForCausalLM(config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--bf16", action="store_true", help="compute in bf16, on fp32 masters")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    args = json.load(sys.stdin)

    torch.set_num_threads(options.threads)
    model = model_of(args)
    masters = list(model.parameters())
    if options.bf16:
        masters = [weight.detach().clone() for weight in masters]
        model.bfloat16()
    pairs = list(zip(model.parameters(), masters, strict=True)) if options.bf16 else []
    optimizer = torch.optim.AdamW(masters, lr=args["lr"], fused=True)
    forward = torch.compile(model) if options.compile else model

    clock = [time.perf_counter()]
    for _ in range(int(args["train_iters"])):
        ids = torch.randint(args["vocab_size"], (args["global_batch_size"], args["seq_length"]))
        forward(input_ids=ids, labels=ids).loss.backward()
        for weight, master in pairs:
            master.grad = weight.grad.float()
        torch.nn.utils.clip_grad_norm_(masters, args["clip_grad"])
        optimizer.step()
        for weight, master in pairs:
            weight.detach().copy_(master)
        model.zero_grad()
        clock.append(time.perf_counter())

    seconds = [clock[i + 1] - clock[i] for i in range(WARM_UP_STEPS, len(clock) - 1)]
    result = {
        "parameters": sum(master.numel() for master in masters),
        "seconds": statistics.median(seconds),
        "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
