"""What a job computes, through `ballast run`."""

import collections
import functools
import math
import re
import statistics
import struct

import pytest
from harness import DENSE, MOE, SPREAD, run, validate

OVERLAP = {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}
FEATURES = {
    "reuse": {"reuse-fp32-param": True},
    "overlapped reduce": {"overlap-grad-reduce": True, "ddp-bucket-size": 1000},
    "overlapped gather": OVERLAP,
    "bucket order": OVERLAP | {"reset-bucket-group-order": True},
    "recompute": {"recompute-activation-function": True},
    "placement": {"enable-expert-placement": True, "expert-placement-freq": 3},
}
FEATURES["all"] = functools.reduce(dict.__or__, FEATURES.values())


def job_on(world):
    return SPREAD | {"world-size": world, "bf16": True, "train-iters": 12}


@functools.cache
def without_features(world):
    return run(job_on(world))


@pytest.mark.parametrize("world", [2, 4])
@pytest.mark.parametrize("feature", FEATURES)
def test_features_change_no_loss_and_no_weight(world, feature):
    events, expected = run(job_on(world) | FEATURES[feature]), without_features(world)
    assert events.column("lm_loss") == expected.column("lm_loss")
    assert events.column("grad_norm") == expected.column("grad_norm")
    assert events.digest == expected.digest
    if "enable-expert-placement" in FEATURES[feature]:
        assert sum(plan["experts_moved"] for plan in events.of("placement")) > 0
        for plan in events.of("placement"):
            assert plan["lower_bound"] <= plan["imbalance_after"] <= plan["imbalance_before"]
    if "overlap-param-gather" in FEATURES[feature]:
        learnt = "reset-bucket-group-order" in FEATURES[feature]
        assert all((count == 0) == learnt for count in events.column("gathers_out_of_order")[1:])


@pytest.fixture(scope="module")
def on_one_rank():
    job = MOE | {"moe-aux-loss-coeff": 0.01, "eval-interval": 3, "eval-iters": 2, "split": "8,1,1"}
    return job, run(job)


@pytest.mark.parametrize(("world", "expert_ranks"), [(2, 1), (2, 2), (4, 2)])
def test_the_layout_does_not_change_the_job(on_one_rank, world, expert_ranks):
    job, expected = on_one_rank
    events = run(job | {"world-size": world, "expert-model-parallel-size": expert_ranks})
    for field in ("lm_loss", "aux_loss", "grad_norm"):
        assert events.column(field) == pytest.approx(expected.column(field), rel=1e-4)
    assert [e["lm_loss"] for e in events.of("eval")] == pytest.approx(
        [e["lm_loss"] for e in expected.of("eval")], rel=1e-4
    )


@pytest.mark.parametrize(
    ("world", "sharded", "reuse", "per_parameter"),
    [
        (1, False, False, 18),
        (1, True, True, 16),
        (2, False, True, 16),
        (2, True, False, 6 + 12 / 2),
        (2, True, True, 6 + 10 / 2),
        (4, True, False, 6 + 12 / 4),
        (4, True, True, 6 + 10 / 4),
    ],
)
def test_state_takes_the_documented_bytes(world, sharded, reuse, per_parameter):
    job = MOE | {"hidden-size": 128, "moe-ffn-hidden-size": 128, "train-iters": 1, "bf16": True}
    job |= {"world-size": world, "use-distributed-optimizer": sharded, "reuse-fp32-param": reuse}
    events, plan = run(job), validate(job)["plan"]
    measured = events.memory("state_bytes")
    assert measured / int(plan["parameters"]) == pytest.approx(per_parameter, rel=0.02)
    assert measured == int(plan["memory"]["state_bytes"])


@pytest.mark.parametrize(("job", "freed_per_token"), [(DENSE, 4 * 32), (MOE, 2 * 48)])
def test_recompute_frees_exactly_the_activations_outputs(job, freed_per_token):
    @functools.cache
    def held(layers):
        recompute = {"recompute-activation-function-num-layers": layers}
        events = run(job | {"train-iters": 1, "recompute-activation-function": True} | recompute)
        return events.memory("activation_bytes")

    one_layer = 2 * 16 * freed_per_token * 4  # Samples x tokens x values x bytes.
    assert [held(0) - held(layers) for layers in (1, 2)] == [one_layer, 2 * one_layer]


def test_the_model_learns_and_evaluates_on_each_split():
    job = MOE | {"train-iters": 150, "eval-interval": 60, "eval-iters": 3, "split": "8,1,1"}
    events = run(job | {"bf16": True})
    losses = events.column("lm_loss")
    assert losses[0] == pytest.approx(math.log(384), abs=0.1)
    counts = collections.Counter(DENSE["data-path"].read_bytes())
    shares = [count / counts.total() for count in counts.values()]
    # Below the entropy of single bytes, so the model has learnt from the context.
    assert statistics.mean(losses[-20:]) < -sum(share * math.log(share) for share in shares)
    assert [(int(e["iteration"]), e["split"]) for e in events.of("eval")] == [
        (60, "validation"),
        (120, "validation"),
        (150, "validation"),
        (150, "test"),
    ]
    assert run(job | {"bf16": True, "eval-iters": 0}).digest == events.digest


def test_the_schedule_counts_from_zero_as_megatrons_does():
    job = DENSE | {"lr": 1, "min-lr": 0.2, "lr-warmup-fraction": 0.5, "lr-decay-iters": 4}
    events = run(job | {"lr-decay-style": "cosine"})
    assert events.column("learning_rate") == pytest.approx([0, 0.5, 1, 0.6, 0.2, 0.2])


def test_the_default_clip_norm_clips_and_shows_in_the_plan():
    assert validate(DENSE)["plan"]["args"]["clip_grad"] == 1
    given = run(DENSE | {"clip-grad": 1.0})
    assert max(given.column("grad_norm")) > 1
    assert given.digest == run(DENSE).digest != run(DENSE | {"clip-grad": 0}).digest


def write_indexed(prefix, ids):
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 1, 2)
    prefix.with_suffix(".idx").write_bytes(header + struct.pack("<iqqq", len(ids), 0, 0, 1))
    prefix.with_suffix(".bin").write_bytes(struct.pack(f"<{len(ids)}H", *ids))


def test_text_and_its_indexed_form_train_alike(tmp_path):
    text = DENSE["data-path"].read_bytes()
    write_indexed(tmp_path / "corpus", text)
    windows = tmp_path / "saved on Windows é.txt"
    windows.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    job = DENSE | {"split": 1}
    digests = {run(job | {"data-path": path}).digest for path in (tmp_path / "corpus", windows)}
    assert digests == {run(job).digest}


def test_a_bad_token_deep_in_the_data_fails_the_job_with_that_cause(tmp_path):
    write_indexed(tmp_path / "late", [1] * 2**20 + [999] * 2**16)
    job = SPREAD | {"data-path": tmp_path / "late", "split": 1, "train-iters": 1000}
    events = run(job, status=1)
    assert events.states == ["QUEUED", "RUNNING", "FAILED"]
    assert "has id 999" in events.reason


@pytest.mark.parametrize(("steps", "skipped"), [(50, 10), (3, 3)])
def test_a_run_of_non_finite_steps_fails_the_job_without_a_restart(steps, skipped):
    events = run(SPREAD | {"init-method-std": 1e30, "train-iters": steps}, status=1)
    assert events.column("skipped") == [True] * skipped
    assert events.states == ["QUEUED", "RUNNING", "FAILED"]
    assert "non-finite" in events.reason


@pytest.mark.parametrize("placed", [False, True])
def test_expert_load_is_printed_with_or_without_placement(placed):
    job = SPREAD | {"print-expert-load": True, "log-interval": 1}
    log = run(job | (FEATURES["placement"] if placed else {})).log
    lines = re.findall(r"statistics\] (.*?) ?\| iteration: 1 .* min: (\S+) \| max: (\S+)", log)
    tags = ["before expert placement", "after expert placement"] if placed else [""]
    assert [tag for tag, _, _ in lines] == tags * 2
    for _, low, high in lines:
        # After one step the prediction is a tenth of samples x tokens x top-k.
        assert float(low) + float(high) == pytest.approx(0.1 * 8 * 16 * 2, abs=0.011)
