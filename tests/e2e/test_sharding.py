"""Sharded weights and gradients, and released gradients, as a user runs them."""

import functools

import pytest
from harness import CORPUS, DENSE, SPREAD, run, saved_steps, validate
from saved_tensors import same_tensors
from tuning import write_records

FSDP = {"use-megatron-fsdp": True}
ZERO_2 = FSDP | {"data-parallel-sharding-strategy": "optim_grads"}
RELEASE = {"release-gradients": True, "clip-grad": 0}
REUSE = {"bf16": True, "reuse-fp32-param": True}
# Each of the four ranks has one micro-batch, and each expert is on two of them.
MOE = SPREAD | REUSE | {"world-size": 4, "clip-grad": 0, "moe-aux-loss-coeff": 0.01}
MOE |= {"enable-expert-placement": True, "expert-placement-freq": 2}
MOE |= {"eval-interval": 3, "eval-iters": 2, "split": "90,10"}
RECOMPUTE = {"recompute-granularity": "full", "recompute-method": "uniform"}
RECOMPUTE |= {"recompute-num-layers": 1}
DEEP = DENSE | REUSE | {"num-layers": 16, "hidden-size": 256, "train-iters": 2, "clip-grad": 0}
DEEP |= {"micro-batch-size": 1}
LAYER = 12 * 256**2 + 13 * 256  # The parameters of one of DEEP's layers.
SAVINGS = {
    "ZeRO-2": ZERO_2,
    "ZeRO-3": FSDP | RECOMPUTE | {"reset-bucket-group-order": True},
    "MindSpeed's ZeRO-3": {"enable-zero3": True, "reuse-fp32-param": False},
    "released": RELEASE,
    "released, ZeRO-3": RELEASE | FSDP | {"ddp-bucket-size": 1000},
}


def messages(job, status=0):
    return " ".join(entry["message"] for entry in validate(job, status)["diagnostics"])


def parameters(events):
    return int(events.of("summary")[0]["parameters"])


@functools.cache
def unsharded():
    return run(MOE)


@pytest.mark.parametrize("saving", SAVINGS)
def test_with_one_micro_batch_no_bit_changes(saving):
    events, expected = run(MOE | SAVINGS[saving]), unsharded()
    assert sum(plan["experts_moved"] for plan in events.of("placement")) > 0
    for field in ("lm_loss", "aux_loss", "grad_norm"):
        assert events.column(field) == expected.column(field)
    assert [e["lm_loss"] for e in events.of("eval")] == [e["lm_loss"] for e in expected.of("eval")]
    assert events.digest == expected.digest
    assert "up to rounding" not in messages(MOE | SAVINGS[saving])


def test_with_several_micro_batches_it_agrees_up_to_rounding_and_validate_says_so():
    job = DENSE | {"world-size": 2}
    assert "up to rounding" in messages(job | FSDP)
    assert run(job | FSDP).column("lm_loss") == pytest.approx(run(job).column("lm_loss"), rel=1e-5)


@pytest.mark.parametrize("ranks", [2, 4])
def test_sharded_state_is_16_bytes_over_the_ranks_and_two_layers(ranks):
    job = DEEP | FSDP | {"world-size": ranks, "global-batch-size": ranks}
    events = run(job)
    whole = events.memory("state_bytes") - 16 * parameters(events) / ranks
    # A layer's weight and gradient take 6 bytes a parameter. The rest is padding and the embedding.
    assert 1.5 * 6 * LAYER <= whole <= 2.2 * 6 * LAYER
    estimate = validate(job)["plan"]["memory"]
    assert events.memory("state_bytes") <= int(estimate["state_bytes"])
    assert events.memory("state_bytes") == pytest.approx(int(estimate["state_bytes"]), rel=0.02)
    assert events.memory("peak_rss_bytes") <= int(estimate["peak_bytes"])


@pytest.mark.parametrize(("moments", "most"), [({}, 12.6), ({"quant-states": "fp8"}, 6.6)])
def test_released_gradients_leave_the_weights_and_the_optimizers_state(moments, most):
    job = DEEP | moments | {"global-batch-size": 1}
    events = run(job | RELEASE)
    assert events.memory("state_bytes") / parameters(events) <= most
    assert events.digest == run(job).digest
    estimate = validate(job | RELEASE)["plan"]["memory"]
    assert events.memory("state_bytes") == pytest.approx(int(estimate["state_bytes"]), rel=0.01)
    assert events.memory("peak_rss_bytes") <= int(estimate["peak_bytes"])


def test_a_checkpoint_is_the_same_and_resumes_in_either_form(tmp_path):
    half = {"exit-interval": 3, "async-save": True}
    run(MOE | half | {"save": tmp_path / "whole"})
    run(MOE | half | FSDP | RELEASE | {"save": tmp_path / "sharded"})
    assert same_tensors(tmp_path / "whole/iter_0000003", tmp_path / "sharded/iter_0000003")
    assert run(MOE | FSDP | {"load": tmp_path / "whole"}).digest == unsharded().digest
    assert run(MOE | {"load": tmp_path / "sharded"}).digest == unsharded().digest


@pytest.mark.parametrize("stage", ["sft", "dpo"])
def test_a_frozen_base_is_loaded_in_shards(stage, tmp_path):
    text = CORPUS.read_text()
    keys = {"chosen": 0, "rejected": 50} if stage == "dpo" else {"completion": 0}
    records = [
        {"prompt": "Q"} | {k: text[i + at :][:9] for k, at in keys.items()} for i in range(9)
    ]
    run(DEEP | {"train-iters": 1, "save": tmp_path / "base"})
    job = DEEP | {"stage": stage, "load": tmp_path / "base", "lora-target-modules": "all-linear"}
    job |= {"prompt-type": "empty", "data-path": write_records(tmp_path / "a.jsonl", records)}
    job |= {"world-size": 2, "global-batch-size": 2, "lora-r": 2, "finetune": True}
    whole, sharded = run(job), run(job | FSDP)
    assert sharded.digest == whole.digest
    assert sharded.memory("state_bytes") < 0.7 * whole.memory("state_bytes")
    estimate = int(validate(job | FSDP)["plan"]["memory"]["state_bytes"])
    assert sharded.memory("state_bytes") <= estimate <= 1.03 * sharded.memory("state_bytes")


def test_mindspeeds_flag_refuses_reuse_and_names_the_spelling_that_allows_it():
    assert "--use-megatron-fsdp" in messages(MOE | {"enable-zero3": True}, status=2)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ({"swap-optimizer": True, "swap-optimizer-times": 0}, "must be at least 1"),
        ({"optimizer-cpu-offload": True, "optimizer-offload-fraction": 1.5}, "from 0 to 1"),
        ({"swap-optimizer": True, "optimizer-offload-fraction": 0}, "does nothing"),
        ({"swap-optimizer": True, "use-distributed-optimizer": False}, "turns on"),
        ({"swap-optimizer": True}, "moves nothing"),
        (FSDP | {"world-size": 2, "tensor-model-parallel-size": 2}, "saves next to nothing"),
    ],
)
def test_a_setting_that_is_not_taken_as_given_is_named(extra, said):
    assert said in messages(DENSE | extra)


def test_validate_says_what_released_gradients_need():
    said = messages(DENSE | {"release-gradients": True}, status=2)
    assert "Set --micro-batch-size 8" in said
    assert "Set --clip-grad 0" in said
    interleaved = {"world-size": 2, "pipeline-model-parallel-size": 2, "num-layers": 4}
    interleaved |= {"num-layers-per-virtual-pipeline-stage": 1}
    assert "interleaved" in messages(DENSE | RELEASE | interleaved, status=2)
    assert validate(DENSE | {"release-gradients": True, "skip-train": True})["valid"]
    assert "non-finite" in messages(DENSE | RELEASE | {"micro-batch-size": 8})


def test_a_non_finite_step_with_released_gradients_fails_the_job_and_is_not_saved(tmp_path):
    job = DENSE | RELEASE | {"micro-batch-size": 8, "lr": 1e30, "weight-decay": 0}
    events = run(job | {"save": tmp_path, "save-interval": 1, "async-save": True}, status=1)
    assert "step 2 is not finite" in events.reason
    assert "--iterations-to-skip 2" in events.reason
    assert saved_steps(tmp_path) == [1]
