"""Each family of models against transformers' own."""

import json

import pytest
from harness import CORPUS, ballast, run, validate
from reference_models import (
    TOKENS,
    VOCABULARY,
    assert_same_logits,
    assert_same_tensors,
    download,
    logical_gradients,
    open_model,
    reference_logits,
    stored_tensors,
    tiny_model,
)
from saved_tensors import tensors

ONE_RANK = {}
TENSOR = {"world-size": 2, "tensor-model-parallel-size": 2, "sequence-parallel": True}
PIPELINE = {"world-size": 2, "pipeline-model-parallel-size": 2}
EXPERT = {"world-size": 2, "expert-model-parallel-size": 2}

ROPE_SCALING = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = ROPE_SCALING | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 3.0}
YARN = ROPE_SCALING | {"rope_type": "yarn", "beta_fast": 2.0, "beta_slow": 0.25}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "q_lora_rank": 12,
    "kv_lora_rank": 10,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
    "first_k_dense_replace": 1,
    "n_routed_experts": 16,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 12,
}
GROUPS = {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 6, "routed_scaling_factor": 2.5}
WINDOW = {"sliding_window": 7}
GEMMA = WINDOW | {"head_dim": 12, "query_pre_attn_scalar": 20}
BY_TYPE = {"full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0}}
BY_TYPE |= {"sliding_attention": {"rope_type": "default", "rope_theta": 40.0}}
GLM = GROUPS | {"n_routed_experts": 16, "moe_intermediate_size": 12, "head_dim": 12}
GLM |= {"attention_bias": True, "use_qk_norm": True}
# Its activations are clamped at 7, which a model must be this wide to reach.
GPT_OSS = WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8}
GPT_OSS |= {"hidden_size": 256, "rope_parameters": YARN | {"truncate": False}}

# The family, its settings, and the layout that trains it.
MODELS = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}, TENSOR),
    "llama": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}, PIPELINE),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 12}, ONE_RANK),
    "mistral_window": ("mistral", WINDOW, TENSOR),
    "qwen3_window": (
        "qwen3",
        WINDOW | {"use_sliding_window": True, "max_window_layers": 1, "head_dim": 8},
        PIPELINE,
    ),
    "gemma2": (
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 4.0},
        TENSOR,
    ),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {"layer_types": ["sliding_attention", "full_attention"], "rope_parameters": BY_TYPE},
        PIPELINE,
    ),
    "glm4_moe": ("glm4_moe", GLM, EXPERT),
    "gpt_oss": ("gpt_oss", GPT_OSS, TENSOR),
    "qwen2": ("qwen2", {"rope_parameters": YARN}, TENSOR),
    "qwen3": ("qwen3", {"head_dim": 16}, ONE_RANK),
    "mixtral": ("mixtral", {"num_local_experts": 4}, EXPERT),
    "qwen2_moe": (
        "qwen2_moe",
        EXPERTS | {"moe_intermediate_size": 12, "shared_expert_intermediate_size": 20},
        PIPELINE,
    ),
    "qwen3_moe": (
        "qwen3_moe",
        EXPERTS | {"moe_intermediate_size": 12, "norm_topk_prob": True, "mlp_only_layers": [1]},
        EXPERT,
    ),
    "olmoe": ("olmoe", EXPERTS, TENSOR),
    # Without mscale_all_dim, which transformers 5.9 leaves out of this family's softmax.
    "v2_lite": ("deepseek_v2", DEEPSEEK | {"q_lora_rank": None, "rope_parameters": YARN}, TENSOR),
    "v2": ("deepseek_v2", DEEPSEEK | GROUPS | {"topk_method": "group_limited_greedy"}, EXPERT),
    "v3": (
        "deepseek_v3",
        DEEPSEEK | GROUPS | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3}},
        TENSOR,
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def family(request, tmp_path_factory):
    model_type, settings, layout = MODELS[request.param]
    model = tiny_model(model_type, **settings)
    folder = tmp_path_factory.mktemp(request.param)
    model.save_pretrained(folder, max_shard_size="20KB" if layout is EXPERT else "1GB")
    return model, folder, layout


def test_logits_match_at_every_position(family):
    model, folder, _ = family
    assert_same_logits(folder, model)


def test_a_mistral_with_layer_types_is_a_ministral(tmp_path):
    tiny_model("mistral", **WINDOW | {"head_dim": 8}).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["layer_types"] = ["full_attention", "sliding_attention"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = open_model(tmp_path)
    assert_same_logits(tmp_path, model)
    model.save_pretrained(tmp_path / "again")
    assert json.loads((tmp_path / "again/config.json").read_text())["model_type"] == "ministral"
    ballast("export", tmp_path / "again", "--out", tmp_path / "out")
    assert_same_logits(tmp_path / "out", model)


def test_a_window_as_long_as_the_context_holds_in_a_longer_one(tmp_path):
    model = tiny_model("mistral", sliding_window=16, max_position_embeddings=16)
    model.save_pretrained(tmp_path / "base")
    job = {"lr": 0, "train-iters": 1, "micro-batch-size": 1, "seq-length": 32, "mock-data": True}
    run(job | {"max-position-embeddings": 64, "load": tmp_path / "base", "save": tmp_path / "out"})
    assert_same_logits(tmp_path / "out", model)


def test_gradients_match_and_the_export_is_the_import(family, tmp_path, torch):
    model, folder, layout = family
    (tmp_path / "ids.txt").write_text(" ".join(map(str, TOKENS)))
    # With these rates the weights stay, and the first moment is the gradient.
    job = {"lr": 0, "adam-beta1": 0, "clip-grad": 0, "hidden-dropout": 0, "attention-dropout": 0}
    job |= {"train-iters": 1, "micro-batch-size": 1, "seq-length": len(TOKENS) - 1}
    job |= {"data-path": tmp_path / "ids.txt", "split": "1,0,0", "threads-per-rank": 1}
    if model.config.model_type in ("deepseek_v3", "glm4_moe"):
        job["moe-router-bias-update-rate"] = 0
    run(job | layout | {"load": folder, "save": tmp_path / "saved"})

    saved = tensors(tmp_path / "saved/iter_0000001")
    got = {k.removeprefix("exp_avg/"): v for k, v in saved.items() if k.startswith("exp_avg/")}
    want = logical_gradients(model)
    assert got.keys() == want.keys()
    for name, gradient in want.items():
        bound = 1e-4 * gradient.abs().max().item() + 1e-7
        assert (torch.from_numpy(got[name]) - gradient.flatten()).abs().max() <= bound, name

    out = tmp_path / "out"
    ballast("export", tmp_path / "saved", "--out", out)
    assert_same_tensors(stored_tensors(out), stored_tensors(folder))
    original, exported = (json.loads((f / "config.json").read_text()) for f in (folder, out))
    assert original.items() <= exported.items()

    # Without the folder that it came from, the config is made from the checkpoint's flags.
    hidden = folder.rename(tmp_path / "hidden")
    try:
        ballast("export", tmp_path / "saved", "--out", tmp_path / "alone")
    finally:
        hidden.rename(folder)
    assert_same_tensors(stored_tensors(tmp_path / "alone"), stored_tensors(folder))
    torch.testing.assert_close(
        reference_logits(open_model(tmp_path / "alone")), reference_logits(model)
    )


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
def test_generation_from_the_cache_keeps_the_window_the_cap_and_the_sinks(name, tmp_path):
    model = tiny_model(MODELS[name][0], **MODELS[name][1] | {"eos_token_id": VOCABULARY - 1})
    model.save_pretrained(tmp_path)
    tokens = TOKENS[:5]
    while len(tokens) < 20 and tokens[-1] != VOCABULARY - 1:
        tokens.append(reference_logits(model, tokens)[-1].argmax().item())
    assert len(tokens) > 12
    words = ["--prompt", " ".join(map(str, TOKENS[:5])), "--temperature", 0, "--max-new-tokens", 7]
    generated = ballast("generate", tmp_path, *words).stdout.split()
    assert generated == list(map(str, tokens[:12]))


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_published_model_gives_the_same_log_probabilities(name, tmp_path, torch, transformers):
    download(name, tmp_path)
    text = CORPUS.read_text()[:400] + " naïve 世界 🙂"
    (tmp_path / "text.txt").write_text(text)
    scores = ballast("score", tmp_path, "--text", tmp_path / "text.txt", "--json")

    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(text).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    want = reference_logits(model, ids).log_softmax(1)[range(len(ids) - 1), ids[1:]]
    got = torch.tensor(json.loads(scores.stdout)["logprobs"])
    torch.testing.assert_close(got, want, rtol=0, atol=1e-3)


@pytest.mark.downloads
def test_gpt2_is_fine_tuned_with_reuse_and_transformers_sees_a_lower_loss(
    tmp_path, torch, transformers
):
    base, save, tuned = (tmp_path / name for name in ("base", "save", "tuned"))
    base.mkdir()
    download("openai-community/gpt2", base)
    job = {"load": base, "save": save, "no-save-optim": True, "data-path": CORPUS, "split": 1}
    job |= {"bf16": True, "reuse-fp32-param": True, "hidden-dropout": 0, "attention-dropout": 0}
    run(job | {"seq-length": 64, "micro-batch-size": 2, "train-iters": 4, "lr": 1e-4})
    ballast("export", save, "--out", tuned)

    def loss(folder):
        ids = transformers.AutoTokenizer.from_pretrained(folder)(CORPUS.read_text()).input_ids
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        with torch.no_grad():
            return model(batch := torch.tensor([ids[:256]]), labels=batch).loss

    assert loss(tuned) < 0.9 * loss(base)


MODERN = {
    "swiglu": True,
    "normalization": "RMSNorm",
    "position-embedding-type": "rope",
    "disable-bias-linear": True,
    "untie-embeddings-and-output-weights": True,
    "tokenizer-type": "NullTokenizer",
    "mock-data": True,
    "seq-length": 4096,
    "micro-batch-size": 1,
    "train-iters": 1,
    "lr": 1e-4,
}
MIXTRAL_8X7B = {
    "num-layers": 32,
    "hidden-size": 4096,
    "ffn-hidden-size": 14336,
    "num-attention-heads": 32,
    "group-query-attention": True,
    "num-query-groups": 8,
    "num-experts": 8,
    "vocab-size": 32000,
}
QWEN3_30B_A3B = {
    "num-layers": 48,
    "hidden-size": 2048,
    "num-attention-heads": 32,
    "group-query-attention": True,
    "num-query-groups": 4,
    "kv-channels": 128,
    "qk-layernorm": True,
    "num-experts": 128,
    "moe-ffn-hidden-size": 768,
    "moe-router-topk": 8,
    "vocab-size": 151936,
}
DEEPSEEK_V2_LITE = {
    "num-layers": 27,
    "hidden-size": 2048,
    "ffn-hidden-size": 10944,
    "num-attention-heads": 16,
    "multi-latent-attention": True,
    "kv-lora-rank": 512,
    "qk-layernorm": True,
    "first-k-dense-replace": 1,
    "num-experts": 64,
    "moe-ffn-hidden-size": 1408,
    "moe-shared-expert-intermediate-size": 2816,
    "moe-router-topk": 6,
    "vocab-size": 102400,
}


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        (MIXTRAL_8X7B, 46_702_792_704),
        (QWEN3_30B_A3B, 30_532_122_624),
        (DEEPSEEK_V2_LITE, 15_706_484_224),
    ],
)
def test_a_published_shape_has_its_published_parameters(shape, parameters):
    assert int(validate(MODERN | shape)["plan"]["parameters"]) == parameters
