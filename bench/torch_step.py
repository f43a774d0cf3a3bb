"""Trains a model with transformers and PyTorch. `peer.py` starts it, and asks for steps."""

import argparse
import json
import resource
import sys
import time

import torch
import transformers
from qwen3 import Qwen3


def build(model: Qwen3, grouped_experts: bool) -> torch.nn.Module:
    common = {
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "vocab_size": model.vocabulary,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.key_value_heads,
        "head_dim": model.head_size,
        "tie_word_embeddings": model.is_llama,
        "use_cache": False,
    }
    if model.is_llama:
        llama = transformers.LlamaConfig(**common, intermediate_size=model.ffn)
        return transformers.LlamaForCausalLM(llama)
    if not model.experts:
        dense = transformers.Qwen3Config(**common, intermediate_size=model.ffn)
        return transformers.Qwen3ForCausalLM(dense)
    config = transformers.Qwen3MoeConfig(
        **common,
        num_experts=model.experts,
        num_experts_per_tok=model.top_k,
        moe_intermediate_size=model.ffn,
        norm_topk_prob=True,
        experts_implementation="grouped_mm" if grouped_experts else None,
    )
    return transformers.Qwen3MoeForCausalLM(config)


class Trainer:
    def __init__(self, model: Qwen3, bf16: bool, compiled: bool, grouped_experts: bool) -> None:
        self.shape = model
        self.model = build(model, grouped_experts)
        self.masters = list(self.model.parameters())
        if bf16:
            self.masters = [weight.detach().clone() for weight in self.masters]
            self.model.bfloat16()
        self.weights = list(self.model.parameters()) if bf16 else []
        self.optimizer = torch.optim.AdamW(self.masters, lr=1e-4, fused=True)
        self.forward = torch.compile(self.model) if compiled else self.model

    def step(self) -> float:
        """Returns its seconds."""
        ids = torch.randint(self.shape.vocabulary, (self.shape.samples, self.shape.sequence))
        start = time.perf_counter()
        for samples in ids.chunk(self.shape.micro_batches):
            self.forward(input_ids=samples, labels=samples).loss.backward()
        for weight, master in zip(self.weights, self.masters, strict=False):
            master.grad = None if weight.grad is None else weight.grad.float()
        torch.nn.utils.clip_grad_norm_(self.masters, 1.0)
        self.optimizer.step()
        if self.weights:
            with torch.no_grad():
                torch._foreach_copy_(self.weights, self.masters)
        self.model.zero_grad()
        self.optimizer.zero_grad()
        if ids.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Qwen3's fields, as JSON")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true", help="compute in bf16, on fp32 masters")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--grouped-experts", action="store_true", help="insist on grouped GEMM")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    if options.device != "cpu":  # The mode that this sets costs a little in every call.
        torch.set_default_device(options.device)
    trainer = Trainer(
        Qwen3(**json.loads(options.model)), options.bf16, options.compile, options.grouped_experts
    )
    for line in sys.stdin:
        result = {
            "seconds": [trainer.step() for _ in range(int(line))],
            "parameters": sum(master.numel() for master in trainer.masters),
            "peak_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
