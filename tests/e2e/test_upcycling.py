"""An MoE model that is made from a dense one computes what that one did."""

import numpy as np
import pytest
from harness import DENSE, ballast, flags, run, validate
from reference_models import assert_same_logits, open_model, reference_logits, tiny_model
from saved_tensors import tensors

MODEL = DENSE | {"ffn-hidden-size": 48, "hidden-dropout": 0, "attention-dropout": 0}
UPCYCLE = {"moe-use-upcycling": True, "num-experts": 8}
GRANULAR = {"moe-upcycling-granularity": 2, "moe-router-topk": 4}
TWO = {"world-size": 2}
RECIPES = {
    "copies": {},
    "granular": GRANULAR | TWO | {"expert-model-parallel-size": 2},
    "by width": {"moe-ffn-hidden-size": 12, "moe-router-topk": 4, "use-megatron-fsdp": True} | TWO,
    "DeepSeek's": GRANULAR
    | TWO
    | {"tensor-model-parallel-size": 2, "sequence-parallel": True, "moe-layer-freq": "[0,1]"}
    | {"moe-router-score-function": "sigmoid", "moe-router-enable-expert-bias": True}
    | {"moe-router-topk-scaling-factor": 2.5, "moe-shared-expert-intermediate-size": 20},
}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A trained dense model with biases, and its loss on the first step's samples."""
    folder = tmp_path_factory.mktemp("dense")
    run(MODEL | {"save": folder, "train-iters": 30, "lr": 1e-2})
    return folder, run(MODEL | {"load": folder, "finetune": True}).column("lm_loss")[0]


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_starts_at_its_parents_loss(parent, recipe):
    events = run(MODEL | UPCYCLE | RECIPES[recipe] | {"load": parent[0]})
    assert events.column("lm_loss")[0] == pytest.approx(parent[1], rel=1e-6)
    assert int(events.column("iteration")[0]) == 1
    assert "will not start" not in events.log


def test_its_experts_grow_apart_and_the_same_command_resumes_it_exactly(parent, tmp_path):
    job = MODEL | UPCYCLE | GRANULAR | {"load": parent[0]}
    assert len(run(job | {"save": tmp_path, "exit-interval": 4}).of("step")) == 4
    resumed = run(job | {"save": tmp_path})
    assert len(resumed.of("step")) == 2
    other = job | {"save": tmp_path, "moe-upcycling-granularity": 1}
    assert "was upcycled with 2" in ballast("validate", *flags(other), status=2).stdout
    assert resumed.digest == run(job).digest
    held = tensors(tmp_path / "iter_0000006")
    copies = [held[f"master/layers.0.experts.{expert}.up.weight"] for expert in (0, 2)]
    assert not np.array_equal(*copies)


def test_a_llama_becomes_a_mixtral_with_the_same_logits(tmp_path, torch):
    model = tiny_model("llama")
    model.save_pretrained(tmp_path / "llama")
    job = {"lr": 0, "train-iters": 1, "micro-batch-size": 1, "seq-length": 16, "mock-data": True}
    run(job | UPCYCLE | GRANULAR | {"load": tmp_path / "llama", "save": tmp_path / "saved"})
    assert_same_logits(tmp_path / "saved", model)
    ballast("export", tmp_path / "saved", "--out", tmp_path / "out")
    exported = open_model(tmp_path / "out")
    assert exported.config.model_type == "mixtral"
    torch.testing.assert_close(
        reference_logits(exported), reference_logits(model), atol=1e-4, rtol=0
    )


def test_a_router_that_cannot_keep_the_loss_is_named_and_comes_close(parent):
    events = run(MODEL | UPCYCLE | {"load": parent[0], "moe-router-pre-softmax": True})
    assert "will not start at the dense one's loss" in events.log
    assert events.column("lm_loss")[0] == pytest.approx(parent[1], rel=0.02)
    groups = {"num-experts": 12, "moe-router-num-groups": 4, "moe-router-group-topk": 2}
    job = MODEL | UPCYCLE | GRANULAR | groups | {"load": parent[0]}
    assert "a routing group holds only part" in ballast("validate", *flags(job)).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"moe-ffn-hidden-size": 20}, "is not the dense model's width, 48"),
        ({"moe-upcycling-granularity": 3}, "--num-experts 8 is not a multiple"),
        ({"hidden-size": 64}, "--hidden-size is 64, and the checkpoint has 32"),
        ({"lora-target-modules": "all-linear"}, "frozen copies"),
    ],
)
def test_a_model_that_does_not_fit_its_parent_is_refused(parent, change, message):
    job = MODEL | UPCYCLE | {"load": parent[0]} | change
    assert message in ballast("validate", *flags(job), status=2).stdout


def test_there_must_be_a_dense_model(parent, tmp_path_factory, tmp_path):
    tuned = tmp_path_factory.mktemp("lora")
    lora = {"load": parent[0], "finetune": True, "lora-target-modules": "all-linear"}
    run(MODEL | lora | {"save": tuned})
    for job in (UPCYCLE, UPCYCLE | {"load": tmp_path, "save": tmp_path}, UPCYCLE | {"load": tuned}):
        errors = validate(MODEL | job, status=2)["diagnostics"]
        assert {"moe-use-upcycling", "load"} <= set(errors[0]["flags"])
