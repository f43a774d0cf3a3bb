"""Megatron Core itself as the oracle: the same flags, weights and samples train the same."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from harness import DENSE, ROOT, TIMEOUT, ballast, flags, run, validate
from megatron_weights import megatron_tensor
from saved_tensors import tensors

DRIVER = ROOT / "tests/support/megatron_driver.py"
VOCABULARY, LENGTH, STEPS = 128, 16, 5
GPT = {
    "num-layers": 2,
    "hidden-size": 32,
    "num-attention-heads": 4,
    "seq-length": LENGTH,
    "max-position-embeddings": LENGTH,
    "micro-batch-size": 2,
    "global-batch-size": 4,
    "train-iters": STEPS,
    "lr": 3e-3,
    "weight-decay": 0.1,
    # A gradient that is 0 but for rounding must not move its weight by a whole step.
    "adam-eps": 1e-5,
    "init-method-std": 0.2,
    "hidden-dropout": 0,
    "attention-dropout": 0,
    "tokenizer-type": "NullTokenizer",
    "vocab-size": VOCABULARY,
    "split": "100,0,0",
}
LLAMA = GPT | {"swiglu": True, "normalization": "RMSNorm", "disable-bias-linear": True}
LLAMA |= {"position-embedding-type": "rope", "ffn-hidden-size": 48}
MOE = LLAMA | {"num-experts": 4, "moe-ffn-hidden-size": 24, "moe-aux-loss-coeff": 0.01}
MLA = LLAMA | {"multi-latent-attention": True, "q-lora-rank": 12, "kv-lora-rank": 10}
MLA |= {"qk-head-dim": 8, "qk-pos-emb-head-dim": 4, "v-head-dim": 6, "qk-layernorm": True}
SCALED = {"rotary-scaling-factor": 40, "mscale-all-dim": 1}
DOCUMENTS = {"reset-attention-mask": True, "reset-position-ids": True}
MTP = {"mtp-num-layers": 1, "mtp-loss-scaling-factor": 0.3}
JOBS = {
    "GPT with fused GELU": GPT,
    "GPT with exact GELU": GPT | {"no-bias-gelu-fusion": True, "clip-grad": 0},
    "GPT with documents": GPT | DOCUMENTS | {"eod-mask-loss": True},
    "Llama with groups": LLAMA
    | {"group-query-attention": True, "num-query-groups": 2, "qk-layernorm": True}
    | {"untie-embeddings-and-output-weights": True, "add-qkv-bias": True}
    | {"lr-warmup-iters": 2, "lr-decay-style": "cosine", "min-lr": 1e-4},
    "position ids under RoPE": LLAMA | {"reset-position-ids": True, "rotary-percent": 0.5},
    "Llama 3's scaling": LLAMA
    | {"use-rope-scaling": True, "lr-decay-style": "WSD", "lr-wsd-decay-iters": 3},
    "MoE with a z-loss": MOE | {"moe-z-loss-coeff": 0.01},
    "MoE with a shared expert": MOE
    | {"moe-router-pre-softmax": True, "moe-router-load-balancing-type": "seq_aux_loss"}
    | {"moe-shared-expert-intermediate-size": 16, "moe-shared-expert-gate": True},
    "MoE with an expert bias": MOE
    | {"moe-router-score-function": "sigmoid", "moe-router-enable-expert-bias": True}
    | {
        "moe-router-num-groups": 2,
        "moe-router-group-topk": 1,
        "moe-router-topk-scaling-factor": 2.5,
    },
    "MoE that drops by weight": MOE
    | {"moe-expert-capacity-factor": 0.8, "moe-token-dispatcher-type": "alltoall"},
    "MoE that drops by position": MOE
    | {"moe-expert-capacity-factor": 0.8, "moe-token-dispatcher-type": "alltoall"}
    | {"moe-token-drop-policy": "position"},
    "windows and sinks": LLAMA
    | {"window-size": "5,0", "window-attn-skip-freq": 2, "softmax-type": "learnable"},
    "a gate and a fixed sink": LLAMA
    | {"attention-output-gate": True, "softmax-type": "off-by-one", "add-qkv-bias": True}
    | {"group-query-attention": True, "num-query-groups": 2}
    | {"rotary-seq-len-interpolation-factor": 3},
    "a clamped quick GEGLU": {k: v for k, v in LLAMA.items() if k != "swiglu"}
    | {"quick-geglu": True, "glu-linear-offset": 1, "activation-func-clamp-value": 0.8},
    "squared ReLU": GPT | {"squared-relu": True, "no-bias-gelu-fusion": True},
    "multi-token prediction": LLAMA | MTP | {"mtp-num-layers": 2, "eod-mask-loss": True},
    "multi-token prediction with experts": MOE
    | MTP
    | {"untie-embeddings-and-output-weights": True},
    # Its five steps have 2, 2, 4, 4 and 8 samples.
    "a batch-size schedule": {
        k: v for k, v in GPT.items() if k not in ("global-batch-size", "train-iters")
    }
    | {"step-batch-size-schedule": "0:2,64:4,192:8", "train-samples": 20, "lr-warmup-samples": 4},
    "latent attention with YaRN": MLA | SCALED | {"rope-type": "yarn", "mscale": 0.7},
    "latent attention with RoPE": MLA | SCALED | {"rope-type": "rope"},
}
# Megatron runs on one rank. Ballast splits these jobs as well, which must change nothing.
LAYOUTS = {
    "GPT with documents": {"world-size": 2},
    "Llama with groups": {"world-size": 2, "tensor-model-parallel-size": 2},
    "multi-token prediction": {"world-size": 2, "context-parallel-size": 2},
    "windows and sinks": {"world-size": 2, "tensor-model-parallel-size": 2},
    "multi-token prediction with experts": {"world-size": 2, "pipeline-model-parallel-size": 2},
    "MoE with a z-loss": {"world-size": 2, "pipeline-model-parallel-size": 2},
    "MoE with an expert bias": {"world-size": 2, "expert-model-parallel-size": 2},
}


def drive(*folders):
    command = [sys.executable, DRIVER, *folders]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=True)


def write_blends(folder):
    """Sources of one sample each, so that neither program's shuffle matters.

    Megatron takes a sample's last label from the next epoch, and Ballast from the same one.
    """
    draw = random.Random(1)
    blends = {"megatron": [], "ballast": []}
    for source, weight in enumerate([4, 2, 1, 1]):
        ids = [draw.randrange(VOCABULARY - 1) for _ in range(LENGTH)]
        for end in draw.sample(range(LENGTH), source):
            ids[end] = VOCABULARY - 1
        for program, sample in (("megatron", ids), ("ballast", [*ids, ids[0]])):
            prefix = folder / f"{program}{source}"
            prefix.write_text(" ".join(map(str, sample)))
            words = ["--tokenizer-type", "NullTokenizer", "--vocab-size", VOCABULARY]
            ballast("preprocess", "--input", prefix, "--output-prefix", prefix, *words)
            blends[program] += [str(weight), f"{prefix}_text_document"]
    return blends


def train(job, blend):
    words = ["run", *flags(job), "--threads-per-rank=1", "--data-path", *blend, "--json"]
    steps = [json.loads(line).get("step") for line in ballast(*words).stdout.splitlines()]
    held = tensors(job["save"] / "iter_0000005")
    weights = {k.removeprefix("master/"): v for k, v in held.items() if k.startswith("master/")}
    return list(filter(None, steps)), weights


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    """Ballast's blend, and a folder with Megatron's results for each job."""
    blends = write_blends(tmp_path_factory.mktemp("data"))
    folders = {name: tmp_path_factory.mktemp("job") for name in JOBS}
    for name, folder in folders.items():
        still = {"lr": 0, "min-lr": 0, "moe-router-bias-update-rate": 0, "save": folder / "still"}
        np.savez(folder / "initial.npz", **train(JOBS[name] | still, blends["ballast"])[1])
        words = [word.removesuffix("=True") for word in flags(JOBS[name])]
        (folder / "flags.json").write_text(json.dumps([*words, "--data-path", *blends["megatron"]]))
    drive(*folders.values())
    return blends["ballast"], folders


@pytest.mark.parametrize("name", JOBS)
def test_five_steps_agree_with_megatron(oracle, name):
    blend, folders = oracle
    folder = folders[name]
    assert (folder / "result.json").exists(), (folder / "megatron.log").read_text()[-3000:]
    want = json.loads((folder / "result.json").read_text())
    steps, weights = train(JOBS[name] | LAYOUTS.get(name, {}) | {"save": folder / "ours"}, blend)
    for field, tolerance in (("lm_loss", 2e-6), ("grad_norm", 5e-5), ("next_learning_rate", 1e-9)):
        wanted = [step[field] for step in want["steps"]]
        assert [step[field] for step in steps] == pytest.approx(wanted, rel=tolerance), field
    if "mtp-num-layers" in JOBS[name]:
        assert steps[0]["mtp_loss"] == pytest.approx(want["first_mtp_loss"], rel=2e-6)
    final = np.load(folder / "final.npz")
    assert sum(final[tensor].size for tensor in final) == sum(map(len, weights.values()))
    for tensor in final:
        got = megatron_tensor(weights, tensor, want["groups"])
        np.testing.assert_allclose(got, final[tensor].ravel(), rtol=0, atol=5e-5, err_msg=tensor)


def test_every_flag_of_megatrons_parser_has_an_answer():
    options = [json.loads(line) for line in drive().stdout.splitlines() if line.startswith("{")]
    assert len(options) > 800
    names = {option["flag"].removeprefix("--").replace("_", "-"): option for option in options}
    given = {name: True if option["is_switch"] else 2 for name, option in names.items()}
    declared = {json.loads(line)["flag"] for line in ballast("flags", "--json").stdout.splitlines()}
    report = validate(DENSE | {k: v for k, v in given.items() if k not in declared}, status=2)
    assert not [said for said in report["diagnostics"] if "is not a flag" in said["message"]]
    answered = {flag for said in report["diagnostics"] for flag in said["flags"]}
    assert set(names) - declared - answered == set()


def test_the_log_line_has_the_next_steps_rate():
    events = run(DENSE | {"train-iters": 4, "lr": 0.004, "log-interval": 1})
    assert events.column("learning_rate") == pytest.approx([0.004, 0.003, 0.002, 0.001])
    first = next(line for line in events.log.splitlines() if "iteration        1/" in line)
    assert "learning rate: 3.000000E-03" in first
