"""`ballast export`, of jobs that trained from scratch and of folders."""

import json

import pytest
from harness import DENSE, ROOT, ballast, run
from reference_models import (
    assert_same_logits,
    assert_same_tensors,
    open_model,
    stored_tensors,
    tiny_model,
)
from saved_tensors import tensors

SHORT = DENSE | {"train-iters": 2, "seq-length": 32, "init-method-std": 0.2}
MODERN = SHORT | {
    "swiglu": True,
    "normalization": "RMSNorm",
    "position-embedding-type": "rope",
    "disable-bias-linear": True,
}
MLA = MODERN | {
    "multi-latent-attention": True,
    "qk-layernorm": True,
    "norm-epsilon": 1e-6,
    "qk-head-dim": 8,
    "qk-pos-emb-head-dim": 4,
    "v-head-dim": 8,
}
UNTIED = {"untie-embeddings-and-output-weights": True}
YARN = {"rope-scaling-type": "yarn", "original-max-position-embeddings": 4}


def export(source, out, *words):
    return json.loads(ballast("export", source, "--out", out, "--json", *words).stdout)


def test_the_example_is_a_mixtral_with_its_tokenizer(tmp_path, torch, transformers):
    saved, out = tmp_path / "saved", tmp_path / "out"
    ballast("run", ROOT / "examples/tiny-moe.yaml", "--train-iters", 2, "--save", saved)
    assert export(saved, out)["model_type"] == "mixtral"
    assert {tensor.dtype for tensor in stored_tensors(out).values()} == {torch.bfloat16}
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert tokenizer("Añ b").input_ids == list("Añ b".encode())

    export(saved, tmp_path / "exact", "--dtype", "fp32")
    model = open_model(tmp_path / "exact")
    assert (model.config.vocab_size, model.config.eos_token_id) == (384, 256)
    assert_same_logits(saved, model)


@pytest.mark.parametrize(
    ("job", "model_type"),
    [
        (SHORT, "gpt2"),
        (
            SHORT | {"disable-bias-linear": True, "untie-embeddings-and-output-weights": True},
            "gpt2",
        ),
        (MODERN | {"disable-bias-linear": False, "num-layers": 3, "noop-layers": 1}, "llama"),
        (MODERN | YARN | {"rope-scaling-mscale": 0.5}, "llama"),
        (MODERN | {"num-attention-heads": 3, "kv-channels": 8}, "mistral"),
        (MODERN | {"num-experts": 4, "moe-router-pre-softmax": True}, "qwen2_moe"),
        (MLA, "deepseek_v2"),
        (MLA | {"num-experts": 4, "moe-router-score-function": "sigmoid"}, "deepseek_v3"),
    ],
)
def test_a_job_gets_the_family_that_computes_the_same(job, model_type, tmp_path):
    run(job | {"save": tmp_path / "saved"})
    assert export(tmp_path / "saved", tmp_path / "out")["model_type"] == model_type
    assert_same_logits(tmp_path / "saved", open_model(tmp_path / "out"))


def test_a_model_of_no_family_is_refused_by_its_flags(tmp_path):
    run(
        MODERN
        | {"rotary-interleaved": True, "output-logit-softcapping": 30, "save": tmp_path / "a"}
    )
    error = ballast("export", tmp_path / "a", "--out", tmp_path / "out", status=2).stderr
    assert "--rotary-interleaved" in error
    assert "--output-logit-softcapping 30" in error
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_the_ema_is_exported_and_damage_leaves_nothing(tmp_path):
    saved = tmp_path / "saved"
    run(MODERN | {"optimizer-selection": "fused_ema_adamw", "save": saved})
    export(saved, tmp_path / "out", "--ema")
    got = stored_tensors(tmp_path / "out")["model.norm.weight"].numpy()
    held = tensors(saved / "iter_0000002")
    assert (got == held["ema/final_norm.weight"]).all()
    assert (got != held["master/final_norm.weight"]).any()
    assert "not an empty" in ballast("export", saved, "--out", tmp_path / "out", status=2).stderr

    file = saved / "iter_0000002/rank_00000.safetensors"
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 4].ljust(len(content), b"\1"))
    assert "damaged" in ballast("export", saved, "--out", tmp_path / "other", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "saved"]


@pytest.mark.parametrize(("stored", "written"), [("bfloat16", "bfloat16"), ("float16", "float32")])
def test_a_folder_with_fused_experts_is_written_as_published(stored, written, tmp_path, torch):
    model = tiny_model("mixtral", num_local_experts=4).to(getattr(torch, stored))
    model.save_pretrained(tmp_path / "fused", save_original_format=False)
    assert any("gate_up_proj" in name for name in stored_tensors(tmp_path / "fused"))
    model.to(getattr(torch, written)).save_pretrained(tmp_path / "apart")

    out = tmp_path / "out"
    out.mkdir()
    files = export(tmp_path / "fused", out, "--max-shard-size", "20KB")["files"]
    assert len(list(out.glob("*.safetensors"))) == files > 1
    assert_same_tensors(stored_tensors(out), stored_tensors(tmp_path / "apart"))
    assert_same_tensors(open_model(out).state_dict(), model.float().state_dict())
