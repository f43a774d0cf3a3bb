"""Lays Ballast's logical tensors out as the parameters of Megatron's local GPT model."""

import re

import numpy as np

RENAMINGS = {
    r"^decoder\.": "",
    r"mtp_model_layer\.|transformer_layer\.": "",
    r"enorm": "embedding_norm",
    r"hnorm": "hidden_norm",
    r"eh_proj": "projection",
    r"(?<=\.)final_layernorm": "prediction_norm",
    r"core_attention\.softmax_offset": "sinks.weight",
    r"^embedding\.word_embeddings": "embedding",
    r"^embedding\.position_embeddings": "positions",
    r"^output_layer": "output",
    r"^final_layernorm": "final_norm",
    r"input_layernorm": "attention_norm",
    r"pre_mlp_layernorm": "mlp_norm",
    r"self_attention": "attention",
    r"linear_proj": "output",
    r"linear_q_down_proj": "query_down",
    r"linear_q(_up)?_proj": "query",
    r"linear_kv_down_proj": "key_value_down",
    r"linear_kv_up_proj": "key_value",
    r"q_layernorm": "query_norm",
    r"kv?_layernorm": "key_norm",
    r"mlp\.router": "router",
    r"mlp\.experts\.local_experts": "experts",
    r"mlp\.shared_experts\.gate_weight": "shared_expert_gate.weight",
    r"mlp\.shared_experts": "shared_expert",
    r"linear_fc2": "down",
}


def megatron_tensor(logical, name, query_groups):
    """Megatron's tensor of that name, flat. `logical` has flat tensors by Ballast's names."""
    if module := re.match(r"mtp\.layers\.(\d+)", name):
        first = min(int(key.split(".")[1]) for key in logical if ".projection." in key)
        name = name.replace(module[0], f"layers.{first + int(module[1])}")
    for pattern, replacement in RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    if "linear_qkv" in name:
        # Each group's queries are followed by any gates, its key and its value.
        names = [name.replace("linear_qkv", part) for part in ("query", "gate", "key", "value")]
        parts = [logical[part] for part in names if part in logical]
        return np.concatenate([part.reshape(query_groups, -1) for part in parts], axis=1).ravel()
    if "linear_fc1" in name:
        parts = [name.replace("linear_fc1", part) for part in ("gate", "up")]
        return np.concatenate([logical[part] for part in parts if part in logical])
    return logical[name]
