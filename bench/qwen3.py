"""The model that Ballast and PyTorch both train, and the work in it."""

from dataclasses import dataclass

from harness import Json


@dataclass(frozen=True)
class Qwen3:
    layers: int
    hidden: int
    heads: int
    key_value_heads: int
    head_size: int
    experts: int  # 0 is a dense model.
    top_k: int
    ffn: int
    vocabulary: int
    samples: int
    sequence: int
    micro_batches: int
    is_llama: bool  # It has no QK norm, and its output layer is tied.

    @staticmethod
    def of_plan(args: Json) -> "Qwen3":
        experts = args.get("num_experts", 0)
        return Qwen3(
            layers=args["num_layers"],
            hidden=args["hidden_size"],
            heads=args["num_attention_heads"],
            key_value_heads=args["num_query_groups"],
            head_size=args["kv_channels"],
            experts=experts,
            top_k=args["moe_router_topk"] if experts else 0,
            ffn=args["moe_ffn_hidden_size" if experts else "ffn_hidden_size"],
            vocabulary=args["padded_vocab_size"],
            samples=args["global_batch_size"],
            sequence=args["seq_length"],
            micro_batches=args["global_batch_size"] // args["micro_batch_size"],
            is_llama=not args.get("qk_layernorm"),
        )

    @property
    def tokens(self) -> int:
        return self.samples * self.sequence

    @property
    def flops(self) -> int:
        """In a step's matmuls, forward and backward, with the causal half of attention."""
        projections = 2 * self.hidden * self.head_size * (self.heads + self.key_value_heads)
        attention = self.sequence * self.heads * self.head_size
        mlps = 3 * self.hidden * self.ffn * max(1, self.top_k) + self.hidden * self.experts
        per_token = self.layers * (projections + attention + mlps) + self.hidden * self.vocabulary
        return 6 * per_token * self.tokens
