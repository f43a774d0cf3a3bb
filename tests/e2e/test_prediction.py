"""Multi-token prediction in each layout and in model folders. test_megatron.py has its oracle."""

import functools
import json
import math

import pytest
from harness import DENSE, MOE, ballast, flags, run, validate
from reference_models import (
    assert_same_logits,
    assert_same_tensors,
    open_model,
    stored_tensors,
    tiny_model,
)
from test_families import DEEPSEEK, GLM, GROUPS
from tuning import SIZE, TUNE, chat_tokenizer, conversations, pairs, write_records

JOB = MOE | {"position-embedding-type": "rope", "mtp-num-layers": 2, "moe-aux-loss-coeff": 0.01}
JOB |= {"num-layers": 4, "train-iters": 4, "eval-interval": 2, "eval-iters": 1, "split": "90,10"}
TWO = {"world-size": 2}
PIPELINE = TWO | {"pipeline-model-parallel-size": 2}
UNTIED = {"untie-embeddings-and-output-weights": True}
PLACED = {"enable-expert-placement": True, "expert-placement-freq": 2}
PLACED |= {"use-distributed-optimizer": True, "expert-model-parallel-size": 2}
OVERLAP = {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}
LAYOUTS = {
    "tensor": TWO | {"tensor-model-parallel-size": 2, "sequence-parallel": True},
    "pipeline": PIPELINE,
    "interleaved": PIPELINE | {"num-layers-per-virtual-pipeline-stage": 1},
    "expert": TWO | PLACED | OVERLAP,
    "sharded": TWO | {"use-megatron-fsdp": True, "reset-bucket-group-order": True},
    "sharded pipeline": PIPELINE | {"world-size": 4, "use-megatron-fsdp": True},
}


@functools.cache
def on_one_rank(untied):
    return run(JOB | (UNTIED if untied else {}))


@pytest.mark.parametrize("untied", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_trains_the_job_of_one_rank(layout, untied):
    events = run(JOB | LAYOUTS[layout] | (UNTIED if untied else {}))
    for field in ("lm_loss", "mtp_loss", "aux_loss", "grad_norm"):
        assert events.column(field) == pytest.approx(on_one_rank(untied).column(field), rel=1e-4)


def test_released_gradients_and_a_resume_change_no_bit(tmp_path):
    job = JOB | UNTIED | {"micro-batch-size": 8, "clip-grad": 0}
    released = job | {"release-gradients": True, "save": tmp_path, "load": tmp_path}
    assert "mtp loss" in run(released | {"exit-interval": 2, "log-interval": 1}).log
    events = run(released)
    assert events.digest == run(job).digest
    estimate = validate(released)["plan"]["memory"]
    assert events.memory("state_bytes") == pytest.approx(int(estimate["state_bytes"]), rel=0.02)
    assert events.memory("activation_bytes") == pytest.approx(
        int(estimate["activation_bytes"]), rel=0.1
    )


def test_packing_changes_no_result_since_no_shift_leaves_its_conversation(tmp_path):
    chat_tokenizer().save_pretrained(tmp_path / "tokenizer")
    job = {key: JOB[key] for key in ("num-layers", "hidden-size", "num-attention-heads")} | TUNE
    job |= {"position-embedding-type": "rope", "mtp-num-layers": 2, "global-batch-size": 8}
    job |= {"tokenizer-type": "HuggingFaceTokenizer", "tokenizer-model": tmp_path / "tokenizer"}
    job |= {"data-path": write_records(tmp_path / "a.jsonl", conversations(7)), "num-epochs": 1}
    job |= {"hidden-dropout": 0, "attention-dropout": 0, "init-method-std": 0.2}
    apart, packed = run(job | {"micro-batch-size": 1}), run(job | {"pack": True})
    assert apart.column("mtp_loss")[0] > 4
    for field in ("lm_loss", "mtp_loss", "grad_norm"):
        assert packed.column(field) == pytest.approx(apart.column(field), rel=1e-5)


def with_a_module(folder, torch):
    """Makes the folder's last layer a prediction module, as in the published models."""
    from safetensors.torch import save_file

    config, held = json.loads((folder / "config.json").read_text()), stored_tensors(folder)
    last, width = config["num_hidden_layers"] - 1, config["hidden_size"]
    config |= {"num_hidden_layers": last, "num_nextn_predict_layers": 1}
    own = {name: torch.rand(width) + 0.5 for name in ("enorm", "hnorm", "shared_head.norm")}
    own["eh_proj"] = torch.randn(width, 2 * width) / 8
    own["embed_tokens"] = held["model.embed_tokens.weight"].clone()
    own["shared_head.head"] = held["lm_head.weight"].clone()
    held |= {f"model.layers.{last}.{name}.weight": tensor for name, tensor in own.items()}
    (folder / "model.safetensors").unlink()  # It is mapped, so it must not be overwritten.
    save_file(held, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return held


STILL = {"lr": 0, "train-iters": 1, "micro-batch-size": 1, "seq-length": 16, "mock-data": True}
STILL |= {"moe-router-bias-update-rate": 0, "threads-per-rank": 1}


@pytest.mark.parametrize(
    ("family", "settings"), [("deepseek_v3", DEEPSEEK | GROUPS), ("glm4_moe", GLM)]
)
def test_a_published_module_is_loaded_trained_and_exported(family, settings, tmp_path, torch):
    base, model = tmp_path / "base", tiny_model(family, **settings | {"num_hidden_layers": 3})
    model.save_pretrained(base)
    held = with_a_module(base, torch)
    model.model.layers, model.config.num_hidden_layers = model.model.layers[:2], 2
    assert_same_logits(base, model)

    events = run(STILL | PIPELINE | {"load": base, "save": tmp_path / "saved"})
    assert events.column("mtp_loss")[0] > 4
    assert "has no use for" not in events.log
    ballast("export", tmp_path / "saved", "--out", tmp_path / "out")
    assert_same_tensors(stored_tensors(tmp_path / "out"), held)
    assert json.loads((tmp_path / "out/config.json").read_text())["num_nextn_predict_layers"] == 1

    for source in (base, tmp_path / "saved"):
        out = tmp_path / f"without-{source.name}"
        without = STILL | {"load": source, "finetune": True, "mtp-num-layers": 0, "save": out}
        assert run(without).column("lm_loss") == pytest.approx(events.column("lm_loss"), rel=1e-6)
        ballast("export", out, "--out", out / "model")
        assert json.loads((out / "model/config.json").read_text())["num_nextn_predict_layers"] == 0

    lora = STILL | {"load": base, "lora-target-modules": "all-linear"}
    assert "modules for it are left out" in run(lora).log
    refusal = ballast("validate", *flags(lora | {"mtp-num-layers": 1}), status=2)
    assert "Set --mtp-num-layers 0" in refusal.stdout


def test_adapters_and_dpo_take_a_base_with_a_module(tmp_path, torch):
    base, tuned, adapter = (tmp_path / name for name in ("base", "tuned", "adapter"))
    settings = GLM | {"num_hidden_layers": 3, "vocab_size": SIZE}
    tiny_model("glm4_moe", **settings).save_pretrained(base)
    chat_tokenizer().save_pretrained(base)
    with_a_module(base, torch)
    run(STILL | {"load": base, "lora-target-modules": "linear_qkv", "save": tuned, "lr": 0.01})
    ballast("export", tuned, "--adapter", "--out", adapter)
    scores = [ballast("score", one, "--tokens", "1,2,3").stdout for one in (tuned, adapter, base)]
    assert scores[0] == scores[1] != scores[2]
    jobs = [{"load": adapter}, *({"load": base, "lora-load": one} for one in (adapter, tuned))]
    assert len({run(STILL | job).column("lm_loss")[0] for job in jobs}) == 1

    dpo = TUNE | {"stage": "dpo", "train-iters": 1, "load": base, "ref-model": base}
    events = run(dpo | {"data-path": write_records(tmp_path / "pairs.jsonl", pairs(2))})
    assert events.column("lm_loss") == pytest.approx([math.log(2)])


def test_a_family_without_modules_is_exported_without_them_and_says_so(tmp_path):
    job = DENSE | {"swiglu": True, "normalization": "RMSNorm", "disable-bias-linear": True}
    job |= {"position-embedding-type": "rope", "mtp-num-layers": 1, "seq-length": 32}
    run(job | {"save": tmp_path / "saved"})
    exported = ballast("export", tmp_path / "saved", "--out", tmp_path / "out", "--json")
    assert "leaves the modules out" in exported.stderr
    model = open_model(tmp_path / "out")
    assert model.config.model_type == "llama"
    assert int(json.loads(exported.stdout)["parameters"]) == model.num_parameters()
    assert_same_logits(tmp_path / "saved", model)
