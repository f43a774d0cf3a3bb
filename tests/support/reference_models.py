"""Tiny random transformers models, and the checks that Ballast agrees with them.

Importing PyTorch and transformers takes seconds, and every pytest worker imports every test module.
So they are imported on first use, by the one worker that runs these tests.
"""

import functools
import json
import re

import pytest
from harness import ballast

VOCABULARY = 67
TOKENS = [(7 * i * i + 3 * i + 5) % VOCABULARY for i in range(25)]
LLAMA_LIKE = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}
EAGER = {"attn_implementation": "eager"}  # The others leave out a cap on the scores.
TOKEN_IDS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}


@functools.cache
def import_torch():
    import torch

    torch.set_num_threads(1)
    return torch


@functools.cache
def import_transformers():
    import_torch()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def patched(model):
    """transformers 5.9's DeepSeek-V2 reads an attribute that it never sets, if it has groups."""
    for module in model.modules():
        if type(module).__name__ == "DeepseekV2Moe" and not hasattr(module, "num_experts"):
            module.num_experts = model.config.n_routed_experts
    return model.eval()


def tiny_model(model_type, **settings):
    """No bias is zero and no gain is one, so a tensor that is misplaced shows in the logits."""
    torch, transformers = import_torch(), import_transformers()
    shared = {} if model_type == "gpt2" else LLAMA_LIKE
    settings = json.loads(json.dumps(TOKEN_IDS | shared | settings))  # A config edits its dicts.
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = patched(transformers.AutoModelForCausalLM.from_config(config, **EAGER))
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            is_gain = tensor.ndim == 1 and name.endswith("weight")
            tensor.normal_(1 if is_gain else 0, 0.2)
    return model


def download(name, folder):
    import huggingface_hub

    files = ["config.json", "generation_config.json", "model.safetensors"]
    files += ["tokenizer.json", "tokenizer_config.json"]
    try:
        for file in files:
            (folder / file).symlink_to(huggingface_hub.hf_hub_download(name, file))
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"cannot download {name}: {error}")


def open_model(folder):
    """In fp32. The folder must have the model's tensors, and no others."""
    torch, transformers = import_torch(), import_transformers()
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **EAGER
    )
    assert not any(report.values()), report
    return patched(model)


def stored_tensors(folder):
    from safetensors.torch import load_file

    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def assert_same_tensors(got, want):
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        assert got[name].dtype == tensor.dtype, name
        assert got[name].equal(tensor), name


def reference_logits(model, tokens=TOKENS):
    torch = import_torch()
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0]


def assert_same_logits(path, model):
    """`path` is a checkpoint or a folder, for Ballast to score."""
    torch = import_torch()
    words = ["--tokens", ",".join(map(str, TOKENS)), "--logits", "--json"]
    scores = json.loads(ballast("score", path, *words).stdout)
    want = reference_logits(model)
    got = torch.tensor([position["values"] for position in scores["logits"]])
    torch.testing.assert_close(got, want, rtol=0, atol=2e-5 * want.abs().max().item())
    chosen = want.log_softmax(1)[range(len(TOKENS) - 1), TOKENS[1:]]
    torch.testing.assert_close(torch.tensor(scores["logprobs"]), chosen, rtol=0, atol=1e-4)


RENAMINGS = {
    r"^(model|transformer)\.": "",
    r"^(embed_tokens|wte)": "embedding",
    r"^wpe": "positions",
    r"^lm_head": "output",
    r"^(norm|ln_f)": "final_norm",
    r"^h\.": "layers.",
    r"input_layernorm|ln_1": "attention_norm",
    r"post_attention_layernorm|pre_feedforward_layernorm|ln_2": "mlp_norm",
    r"post_feedforward_layernorm": "mlp_output_norm",
    r"sinks$": "sinks.weight",
    r"(self_)?attn\.(o|c)_proj": "attention.output",
    r"self_attn": "attention",
    r"q_a_proj": "query_down",
    r"q_(b_)?proj": "query",
    r"kv_a_proj_with_mqa": "key_value_down",
    r"kv_b_proj": "key_value",
    r"k_proj": "key",
    r"v_proj": "value",
    r"q_norm|q_a_layernorm": "query_norm",
    r"k_norm|kv_a_layernorm": "key_norm",
    r"mlp\.(gate|router)\.": "router.",
    r"mlp\.shared_experts?": "shared_expert",
    r"mlp\.experts": "experts",
    r"c_fc": "up",
    r"c_proj": "down",
    r"_proj": "",
}


def logical_gradients(model):
    """Of the mean loss on TOKENS."""
    torch = import_torch()
    tokens = torch.tensor(TOKENS)
    torch.nn.functional.cross_entropy(model(tokens[None, :-1]).logits[0], tokens[1:]).backward()
    return gradients_by_logical_name({name: p.grad for name, p in model.named_parameters()})


def gradients_by_logical_name(by_transformers_name):
    """Under Ballast's names and in its layouts."""
    gradients = {}
    has_branch_norms = any("pre_feedforward" in name for name in by_transformers_name)
    packs_experts = any(name.endswith("gate_up_proj_bias") for name in by_transformers_name)
    for name, gradient in by_transformers_name.items():
        if has_branch_norms:
            name = name.replace("post_attention_layernorm", "attention_output_norm")
        value = gradient.t() if ".c_" in name else gradient
        for pattern, replacement in RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        if "attn.c_attn" in name:
            for part, rows in zip(["query", "key", "value"], value.chunk(3), strict=True):
                gradients[name.replace("attn.c_attn", f"attention.{part}")] = rows
        elif packs_experts and ".experts." in name:
            block, _, fused = name.rpartition(".")
            parts, kind = fused.removesuffix("_bias").split("_"), "bias" * (value.ndim == 2)
            for expert, own in enumerate(value):
                for i, part in enumerate(parts):
                    key = f"{block}.{expert}.{part}.{kind or 'weight'}"
                    gradients[key] = own[..., i :: len(parts)].t()
        elif value.ndim == 3:
            block, _, fused = name.rpartition(".")
            parts = fused.split("_")
            for expert, matrices in enumerate(value):
                for part, rows in zip(parts, matrices.chunk(len(parts)), strict=True):
                    gradients[f"{block}.{expert}.{part}.weight"] = rows
        else:
            gradients[name] = value
    return gradients
