"""Writes the forms of Megatron's checkpoints that need a GPU to make, with PyTorch's own savers."""

import argparse
import io
import itertools
import warnings

import torch
import torch.distributed.checkpoint as dcp

ARGS = {
    "num_layers": 4,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "group_query_attention": True,
    "num_query_groups": 2,
    "kv_channels": 4,
    "ffn_hidden_size": 24,
    "max_position_embeddings": 32,
    "position_embedding_type": "rope",
    "normalization": "RMSNorm",
    "layernorm_epsilon": 1e-6,
    "swiglu": True,
    "add_bias_linear": False,
    "qk_layernorm": True,
    "num_experts": 4,
    "moe_ffn_hidden_size": 12,
    "moe_layer_freq": 1,
    "tokenizer_type": "NullTokenizer",
    "vocab_size": 63,
    "padded_vocab_size": 64,
    "global_batch_size": 4,
    "consumed_train_samples": 12,
}


def is_moe(args, layer):
    pattern = args["moe_layer_freq"]
    return pattern[layer] if isinstance(pattern, list) else layer % pattern == 0


def random_weights(args):
    """Ballast's logical tensors for a model like that of `ARGS`."""
    hidden, head = args["hidden_size"], args["kv_channels"]
    queries, keys = args["num_attention_heads"] * head, args["num_query_groups"] * head
    shapes = {"embedding": (args["padded_vocab_size"], hidden), "final_norm": (hidden,)}
    for layer in range(args["num_layers"]):
        own = {"attention_norm": (hidden,), "mlp_norm": (hidden,)}
        own |= {"attention.query": (queries, hidden), "attention.output": (hidden, queries)}
        own |= {"attention.key": (keys, hidden), "attention.value": (keys, hidden)}
        own |= {"attention.query_norm": (head,), "attention.key_norm": (head,)}
        mlps = {"mlp": args["ffn_hidden_size"]}
        if is_moe(args, layer):
            own["router"] = (args["num_experts"], hidden)
            mlps = {f"experts.{e}": args["moe_ffn_hidden_size"] for e in range(args["num_experts"])}
        for mlp, width in mlps.items():
            own |= {f"{mlp}.gate": (width, hidden), f"{mlp}.up": (width, hidden)}
            own[f"{mlp}.down"] = (hidden, width)
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    draw = torch.Generator().manual_seed(1)
    return {f"{name}.weight": torch.randn(s, generator=draw) / 4 for name, s in shapes.items()}


def mlp_shard(weights, prefix, shard=0, shards=1):
    gate, up, down = (weights[f"{prefix}.{name}.weight"] for name in ("gate", "up", "down"))
    fc1 = torch.cat([gate.chunk(shards)[shard], up.chunk(shards)[shard]])
    return fc1, down.chunk(shards, dim=1)[shard]


def layer_shard(weights, args, layer, shard=0, shards=1):
    """A layer without its experts, under Transformer Engine's names."""
    own = {k.split(".", 2)[2][:-7]: v for k, v in weights.items() if f"layers.{layer}." in k}
    parts = [own[f"attention.{part}"] for part in ("query", "key", "value")]
    qkv = torch.cat([part.unflatten(0, (args["num_query_groups"], -1)) for part in parts], dim=1)
    state = {
        "self_attention.linear_proj.weight": own["attention.output"].chunk(shards, dim=1)[shard],
        "self_attention.linear_qkv.layer_norm_weight": own["attention_norm"],
        "self_attention.linear_qkv.weight": qkv.flatten(0, 1).chunk(shards)[shard],
        "self_attention.q_layernorm.weight": own["attention.query_norm"],
        "self_attention.k_layernorm.weight": own["attention.key_norm"],
    }
    if is_moe(args, layer):
        return state | {
            "pre_mlp_layernorm.weight": own["mlp_norm"],
            "mlp.router.weight": own["router"],
        }
    fc1, fc2 = mlp_shard(weights, f"layers.{layer}.mlp", shard, shards)
    state["mlp.linear_fc1.layer_norm_weight"] = own["mlp_norm"]
    return state | {"mlp.linear_fc1.weight": fc1, "mlp.linear_fc2.weight": fc2}


def experts_shard(weights, args, layer, ids, shard):
    shards = args["expert_tensor_parallel_size"]
    pairs = [mlp_shard(weights, f"layers.{layer}.experts.{e}", shard, shards) for e in ids]
    if not args.get("moe_use_legacy_grouped_gemm"):
        return {
            f"mlp.experts.linear_fc{n + 1}.weight{i}": pair[n]
            for i, pair in enumerate(pairs)
            for n in (0, 1)
        }
    first, second = (torch.stack([pair[n].T for pair in pairs]) for n in (0, 1))
    return {
        "mlp.experts.weight1": first.reshape(args["hidden_size"], -1),
        "mlp.experts.weight2": second.reshape(-1, args["hidden_size"]),
    }


def common_state(args):
    return {"args": argparse.Namespace(**args), "checkpoint_version": 3.0, "iteration": 3}


def new_iteration(folder):
    (folder / "iter_0000003").mkdir(parents=True)
    (folder / "latest_checkpointed_iteration.txt").write_text("3")
    return folder / "iter_0000003"


def chunk_state(weights, args, layers, rank):
    """The layers of one model chunk. `rank` counts within its stage."""
    tp, ep = args["tensor_model_parallel_size"], args["expert_model_parallel_size"]
    expert_rank, shard = divmod(rank, args["expert_tensor_parallel_size"])
    local = args["num_experts"] // ep
    ids = range(expert_rank % ep * local, (expert_rank % ep + 1) * local)
    state = {}
    for index, layer in enumerate(layers):
        own = layer_shard(weights, args, layer, rank % tp, tp)
        if is_moe(args, layer):
            own |= experts_shard(weights, args, layer, ids, shard)
        own["self_attention.linear_proj._extra_state"] = torch.zeros(3, dtype=torch.uint8)
        own["self_attention.core_attention._extra_state"] = io.BytesIO(b"fp8")
        state |= {f"decoder.layers.{index}.{name}": value for name, value in own.items()}
    return state


def save_torch(folder, weights, args, tp=1, pp=1, ep=1, etp=None, chunks=None, edit=None):
    """`chunks` has each model chunk's layers, in the model's order. `edit` may change each file."""
    etp, chunks = etp or tp, chunks or [range(args["num_layers"])]
    args = args | {"tensor_model_parallel_size": tp, "pipeline_model_parallel_size": pp}
    args |= {"expert_model_parallel_size": ep, "expert_tensor_parallel_size": etp}
    iteration = new_iteration(folder)
    for stage, rank in itertools.product(range(pp), range(max(tp, etp * ep))):
        models = [chunk_state(weights, args, layers, rank) for layers in chunks[stage::pp]]
        embedding = weights["embedding.weight"].chunk(tp)[rank % tp]
        if stage == 0:
            models[0]["embedding.word_embeddings.weight"] = embedding
        if stage == pp - 1:
            models[-1]["decoder.final_layernorm.weight"] = weights["final_norm.weight"]
            models[-1]["output_layer.weight"] = embedding if pp > 1 else None
        state = common_state(args)
        state |= {f"model{i if len(models) > 1 else ''}": model for i, model in enumerate(models)}
        if edit:
            edit(state)
        name = f"mp_rank_{rank % tp:02}" + f"_{stage:03}" * (pp > 1)
        name += f"_{rank // etp % ep:03}" * (ep > 1)
        (iteration / name).mkdir()
        torch.save(state, iteration / name / "model_optim_rng.pt")
    return folder


def dist_layer(weights, args, layer, singletons):
    state = layer_shard(weights, args, layer)
    if is_moe(args, layer):
        experts = range(args["num_experts"])
        pairs = [mlp_shard(weights, f"layers.{layer}.experts.{e}") for e in experts]
        for n, matrices in enumerate(zip(*pairs, strict=True), start=1):
            name = f"linear_fc{n}.weight"
            if singletons:
                state |= {f"mlp.experts.experts.{e}.{name}": matrices[e] for e in experts}
            else:
                state[f"mlp.experts.experts.{name}"] = torch.stack(matrices)
    for name in [name for name in state if singletons and name.endswith("fc1.weight")]:
        state[f"{name}_w"], state[f"{name}_v"] = state.pop(name).chunk(2)
    return state


def save_dist(folder, weights, args, singletons=False):
    """Each tensor is one chunk, even a stack of layers."""
    layers = [dist_layer(weights, args, i, singletons) for i in range(args["num_layers"])]
    state = {"embedding.word_embeddings.weight": weights["embedding.weight"]}
    state["decoder.final_layernorm.weight"] = weights["final_norm.weight"]
    if singletons or args["moe_layer_freq"] != 1:
        for index, layer in enumerate(layers):
            state |= {f"decoder.layers.{index}.{name}": value for name, value in layer.items()}
    else:
        state |= {f"decoder.layers.{k}": torch.stack([one[k] for one in layers]) for k in layers[0]}
    iteration = new_iteration(folder)
    with warnings.catch_warnings(action="ignore"):
        dcp.save(state, checkpoint_id=iteration, no_dist=True)
    torch.save(common_state(args), iteration / "common.pt")
    return folder
