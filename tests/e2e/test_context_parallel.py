"""Context parallelism against one rank, which test_megatron.py holds to Megatron."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import DENSE, MOE, ballast, flags, json_lines, run, validate
from saved_tensors import tensors
from tuning import TUNE, chat_tokenizer, conversations, pairs, write_records

# A space ends a document, so the ranks' shards have unequal numbers of tokens in the loss.
DOCUMENTS = {"eod-id": 32, "eod-mask-loss": True, "reset-attention-mask": True}
# With these rates the weights stay, and the first moment is the gradient.
GRADIENT = {"lr": 0, "adam-beta1": 0, "clip-grad": 0, "train-iters": 1, "init-method-std": 0.2}
JOB = MOE | GRADIENT | {"seq-length": 40, "position-embedding-type": "rope"}
JOB |= {"hidden-dropout": 0.1, "attention-dropout": 0.2, "moe-aux-loss-coeff": 0.1}
GROUPS = {"group-query-attention": True, "kv-channels": 8}
MODELS = {
    "by heads": JOB | DOCUMENTS,
    "one key head": JOB | DOCUMENTS | GROUPS | {"num-query-groups": 1, "window-size": "9,0"},
    "by queries": JOB | {"num-attention-heads": 3, "kv-channels": 8, "softmax-type": "learnable"},
    "by both": JOB | DOCUMENTS | GROUPS | {"num-attention-heads": 6, "num-query-groups": 2},
}


def gradients(job):
    with tempfile.TemporaryDirectory() as folder:
        events = run(job | {"save": folder})
        held = tensors(Path(folder) / "iter_0000001")
        return events, {name: np.array(held[name]) for name in held if name.startswith("exp_avg/")}


@functools.cache
def on_one_rank(model):
    return gradients(MODELS[model])


def assert_same_step(got, want):
    for field in ("lm_loss", "aux_loss", "tokens"):
        assert float(got[0].column(field)[0]) == pytest.approx(
            float(want[0].column(field)[0]), rel=1e-6
        )
    assert got[1].keys() == want[1].keys()
    for name, gradient in want[1].items():
        assert np.abs(got[1][name] - gradient).max() <= 2e-5 * np.abs(gradient).max() + 1e-7, name


def split(ranks):
    return {"world-size": ranks, "context-parallel-size": ranks}


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("model", MODELS)
def test_the_gradients_are_those_of_one_rank(model, ranks):
    assert_same_step(gradients(MODELS[model] | split(ranks)), on_one_rank(model))


@pytest.mark.parametrize(
    "others",
    [
        {"tensor-model-parallel-size": 2, "sequence-parallel": True},
        {"pipeline-model-parallel-size": 2, "expert-model-parallel-size": 2},
        {"expert-model-parallel-size": 4, "use-megatron-fsdp": True},
    ],
    ids=["tensor", "pipeline and expert", "data, expert and sharded"],
)
def test_it_combines_with_the_other_axes(others):
    job = MODELS["by both"] | split(2) | {"world-size": 4} | others
    assert_same_step(gradients(job), on_one_rank("by both"))


@pytest.mark.parametrize("stage", ["sft", "dpo"])
def test_packed_conversations_and_pairs(stage, tmp_path):
    chat_tokenizer().save_pretrained(tmp_path / "tokenizer")
    records = conversations(9) if stage == "sft" else pairs(9)
    job = MODELS["by queries"] | TUNE | GRADIENT | {"stage": stage, "pack": stage == "sft"}
    job |= {"tokenizer-type": "HuggingFaceTokenizer", "tokenizer-model": tmp_path / "tokenizer"}
    job |= {"data-path": write_records(tmp_path / "a.jsonl", records), "global-batch-size": 4}
    if stage == "dpo":
        first = write_records(tmp_path / "first.jsonl", conversations(4))
        run(job | {"stage": "sft", "data-path": first, "save": tmp_path / "base"})
        job |= {"load": tmp_path / "base", "finetune": True}
    assert_same_step(gradients(job | split(4)), gradients(job))


LONG = DENSE | {"seq-length": 1024, "micro-batch-size": 1, "global-batch-size": 1}
LONG |= {"train-iters": 1, "hidden-size": 48, "position-embedding-type": "rope"}


@pytest.mark.parametrize("heads", [4, 3])
def test_activations_fall_with_the_ranks_and_the_estimate_knows_it(heads):
    job = LONG | {"num-attention-heads": heads}
    whole = run(job).memory("activation_bytes")
    for ranks, most in ((2, 0.6), (4, 0.35)):
        measured = run(job | split(ranks)).memory("activation_bytes")
        assert measured <= most * whole
        estimate = int(validate(job | split(ranks))["plan"]["memory"]["activation_bytes"])
        assert estimate == pytest.approx(measured, rel=0.1)


def test_one_long_sample_with_one_head_is_planned_on_context_parallel_ranks():
    job = LONG | {"num-attention-heads": 1, "num-layers": 1, "world-size": 4}
    listed = json_lines(ballast("plan", *flags(job), "--json").stdout)
    assert {layout["context_parallel"] for layout in listed} == {4}
    ballast("run", *flags(job), *listed[0]["flags"])


def test_a_checkpoint_resumes_exactly_and_under_another_split(tmp_path):
    job = MODELS["by both"] | {"lr": 1e-3, "train-iters": 4, "use-distributed-optimizer": True}
    undisturbed = run(job | split(2))
    saved = job | {"save": tmp_path / "saved", "load": tmp_path / "saved"}
    run(saved | split(2) | {"exit-interval": 2})
    alone = run(job | {"load": tmp_path / "saved"})
    assert alone.column("lm_loss") == pytest.approx(undisturbed.column("lm_loss")[2:], rel=1e-5)
    assert run(saved | split(2)).digest == undisturbed.digest
