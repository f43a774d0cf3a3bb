"""Megatron itself trains and saves, and Ballast goes on from that folder as Megatron did."""

import json

import numpy as np
import pytest
from harness import ballast, flags, inspect
from megatron_weights import megatron_tensor
from saved_tensors import tensors
from test_megatron import GPT, LLAMA, MLA, MOE, MTP, SCALED, drive, write_blends

RUN = {"train-iters": 10, "lr-warmup-iters": 2, "lr-decay-style": "cosine", "save-interval": 5}
GROUPS = {"group-query-attention": True, "num-query-groups": 2, "qk-layernorm": True}
GROUPS |= {"untie-embeddings-and-output-weights": True, "add-qkv-bias": True}
EXPERTS = MOE | {"moe-shared-expert-intermediate-size": 16, "moe-shared-expert-gate": True}
EXPERTS |= {"moe-router-score-function": "sigmoid", "moe-router-enable-expert-bias": True}
NEWER = {name: value for name, value in LLAMA.items() if name != "swiglu"} | GROUPS
NEWER |= {"window-size": "5,0", "window-attn-skip-freq": "[1,0]", "softmax-type": "learnable"}
NEWER |= {"attention-output-gate": True, "rotary-seq-len-interpolation-factor": 3}
NEWER |= {"quick-geglu": True, "glu-linear-offset": 1, "activation-func-clamp-value": 0.8}
DIST, TORCH = {"ckpt-format": "torch_dist"}, {"ckpt-format": "torch"}
SHARDED = {"use-distributed-optimizer": True}
BY_NAME = SHARDED | {"dist-ckpt-optim-fully-reshardable": True}
BUCKETS = SHARDED | {"overlap-grad-reduce": True, "ddp-bucket-size": 3000}
TP = {"world-size": 2, "tensor-model-parallel-size": 2}
PP = {"world-size": 2, "pipeline-model-parallel-size": 2}
VIRTUAL = PP | {"num-layers-per-virtual-pipeline-stage": 1}
UNEVEN = PP | {"decoder-first-pipeline-num-layers": 1}
EP = {"world-size": 2, "expert-model-parallel-size": 2, "moe-token-dispatcher-type": "alltoall"}
DP = {"world-size": 2}
# Each has a model, how Megatron runs it, and how Ballast does.
TAKEOVERS = {
    "torch_dist": (MLA | SCALED, DIST, TP),
    "torch_dist by name from TP": (LLAMA | GROUPS, DIST | TP | BY_NAME, PP),
    "buckets from DP": (MLA | SCALED | {"rope-type": "rope"}, DIST | DP | BUCKETS, {}),
    "buckets from TP": (GPT, DIST | TP | SHARDED, DP | SHARDED),
    "buckets from EP": (EXPERTS | {"moe-layer-freq": "[0,1]"}, DIST | EP | SHARDED, PP),
    "buckets from uneven stages": (GPT | {"num-layers": 3}, DIST | UNEVEN | SHARDED, TP),
    "buckets from virtual stages": (MOE | {"num-layers": 4}, DIST | VIRTUAL | SHARDED, EP),
    "sinks, gates and windows": (NEWER, DIST | TP | SHARDED, PP),
    "multi-token prediction": (MOE | MTP, DIST, EP),
    "multi-token prediction from PP": (LLAMA | GROUPS | MTP, TORCH | PP, TP),
    "torch from TP": (LLAMA | GROUPS, TORCH | TP, PP),
    "torch from EP": (EXPERTS, TORCH | EP, DP),
    "torch from virtual stages": (GPT | {"num-layers": 4}, TORCH | VIRTUAL, {}),
    "distrib_optim.pt from EP": (EXPERTS, TORCH | EP | SHARDED, EP | SHARDED),
    "distrib_optim.pt from virtual stages": (
        GPT | {"num-layers": 4},
        TORCH | VIRTUAL | SHARDED,
        TP,
    ),
}
IN_BF16 = {"torch_dist": DIST, "buckets": DIST | SHARDED, "torch": TORCH}
BF16_MODEL = LLAMA | GROUPS | {"bf16": True}
RECIPE = ["seq-length", "micro-batch-size", "lr", "weight-decay", "adam-eps", "split"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Ballast's blend, and for each job a folder with Megatron's results and its `save`."""
    blends = write_blends(tmp_path_factory.mktemp("data"))
    jobs = {name: model | layout for name, (model, layout, _) in TAKEOVERS.items()}
    jobs |= {f"bf16 {name}": BF16_MODEL | form for name, form in IN_BF16.items()}
    folders = {name: tmp_path_factory.mktemp("job") for name in jobs}
    for name, folder in folders.items():
        job = jobs[name] | RUN | {"save": folder / "save", "distributed-timeout-minutes": 1}
        (folder / "ranks").write_text(str(job.pop("world-size", 1)))
        words = [word.removesuffix("=True") for word in flags(job)]
        (folder / "flags.json").write_text(json.dumps([*words, "--data-path", *blends["megatron"]]))
    # Each call must end within the limit on a command's time.
    for first in range(0, len(folders), 8):
        drive(*list(folders.values())[first : first + 8])
    return blends["ballast"], folders


def result_of(folder):
    assert (folder / "result.json").exists(), (folder / "megatron.log").read_text()[-3000:]
    return json.loads((folder / "result.json").read_text())


def take_over(model, job, blend):
    """The model's flags are left to the checkpoint."""
    recipe = {name: value for name, value in model.items() if name in RECIPE or "loss" in name}
    words = ["run", *flags(recipe | RUN | job), "--threads-per-rank=1", "--data-path", *blend]
    lines = ballast(*words, "--json").stdout.splitlines()
    return list(filter(None, (json.loads(line).get("step") for line in lines)))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", TAKEOVERS)
def test_the_next_five_steps_are_megatrons_own(saved, name, tmp_path):
    blend, folders = saved
    model, _, layout = TAKEOVERS[name]
    want, load = result_of(folders[name])["steps"][5:], folders[name] / "save"
    before = contents(load)
    steps = take_over(model, layout | {"load": load, "ckpt-step": 5, "save": tmp_path}, blend)
    for field, tolerance in (("lm_loss", 2e-6), ("grad_norm", 5e-5), ("next_learning_rate", 1e-9)):
        wanted = [step[field] for step in want]
        assert [step[field] for step in steps] == pytest.approx(wanted, rel=tolerance), field
    assert int(inspect(tmp_path)["consumed_samples"]) == 10 * model["global-batch-size"]
    assert contents(load) == before


def test_without_the_moments_those_steps_differ(saved):
    blend, folders = saved
    job = {"load": folders["torch_dist"] / "save/iter_0000005", "no-load-optim": True}
    losses = [step["lm_loss"] for step in take_over(LLAMA, job, blend)]
    want = [step["lm_loss"] for step in result_of(folders["torch_dist"])["steps"][5:]]
    assert losses[0] == pytest.approx(want[0], rel=2e-6)
    assert losses[-1] != pytest.approx(want[-1], rel=1e-3)


@pytest.mark.parametrize("name", IN_BF16)
def test_a_bf16_job_gives_its_master_weights_and_moments_exactly(saved, name, tmp_path):
    blend, folders = saved
    folder = folders[f"bf16 {name}"]
    groups = result_of(folder)["groups"]
    job = {"load": folder / "save", "save": tmp_path, "bf16": True}
    take_over(BF16_MODEL, job | {"train-iters": 11, "iterations-to-skip": 11}, blend)
    held, want = tensors(tmp_path / "iter_0000011"), np.load(folder / "state.npz")
    assert sum(want[key].size for key in want) == sum(map(len, held.values()))
    for key in want:
        kind, tensor = key.split("/")
        own = {k.split("/")[1]: v for k, v in held.items() if k.startswith(f"{kind}/")}
        assert (megatron_tensor(own, tensor, groups) == want[key].ravel()).all(), key
