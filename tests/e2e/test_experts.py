"""Routers, expert replicas, and the reports that a job writes, through `ballast run`."""

import csv
import math
import statistics

import pytest
from harness import DENSE, ENDLESS, MOE, SPREAD, ballast, flags, run, validate, wait_for

PLACEMENT = {"enable-expert-placement": True, "expert-placement-freq": 3}
SIGMOID = {"moe-router-score-function": "sigmoid"}
ROUTERS = {
    "sigmoid with bias": SIGMOID | {"moe-router-enable-expert-bias": True},
    "groups": {"moe-router-num-groups": 4, "moe-router-group-topk": 1},
    "scaling": {"moe-router-topk-scaling-factor": 2.5},
    "losses": {
        "moe-router-load-balancing-type": "seq_aux_loss",
        "moe-aux-loss-coeff": 1e-3,
        "moe-z-loss-coeff": 1e-3,
    },
    "capacity": {"moe-expert-capacity-factor": 1.5, "moe-token-drop-policy": "position"},
    "shared": {"moe-shared-expert-intermediate-size": 24, "moe-shared-expert-gate": True},
    "dense layers": {"moe-layer-freq": "[0]*1+[1]*1"},
}
JOB = SPREAD | {"bf16": True, "train-iters": 10}
TOKENS = 8 * 16


@pytest.fixture(scope="module")
def baseline_digest():
    return run(JOB).digest


@pytest.mark.parametrize("router", ROUTERS)
def test_a_router_option_changes_the_job_and_migration_then_changes_no_bit(router, baseline_digest):
    job = JOB | ROUTERS[router]
    still, moved = run(job), run(job | PLACEMENT)
    assert sum(plan["experts_moved"] for plan in moved.of("placement")) > 0
    assert moved.column("lm_loss") == still.column("lm_loss")
    assert moved.digest == still.digest != baseline_digest


def test_the_estimate_and_the_log_know_every_router_option():
    job = JOB | PLACEMENT | {"expert-placement-spare-slots": 1, "hidden-size": 64}
    for options in ROUTERS.values():
        job |= options
    events, memory = run(job), validate(job)["plan"]["memory"]
    assert events.memory("state_bytes") == pytest.approx(int(memory["state_bytes"]), rel=1e-3)
    assert events.memory("peak_rss_bytes") <= int(memory["peak_bytes"])
    assert "| seq_load_balancing_loss: " in events.log
    assert "| z_loss: " in events.log
    for step in events.of("step"):
        assert sum(map(int, step["rank_tokens"])) + int(step["tokens_dropped"]) == 2 * TOKENS


def test_one_spare_slot_levels_a_dominant_expert():
    job = SPREAD | PLACEMENT | {"world-size": 4, "expert-model-parallel-size": 4}
    job |= {"train-iters": 24, "lr": 0.01, "seq-length": 64}
    without, replicated = run(job), run(job | {"expert-placement-spare-slots": 1})
    assert without.of("placement")[-1]["lower_bound"] > 1.15
    assert statistics.mean(replicated.column("expert_imbalance")[6:]) <= 1.05
    for field in ("lm_loss", "grad_norm"):
        assert replicated.column(field)[:5] == pytest.approx(without.column(field)[:5], rel=1e-4)


def test_a_migration_counts_its_bytes():
    plans = run(SPREAD | PLACEMENT | {"disable-bias-linear": True}).of("placement")
    assert plans[0]["experts_moved"] > 0
    # Three fp32 matrices, each with two moments.
    assert int(plans[0]["bytes"]) == plans[0]["experts_moved"] * 3 * 32 * 48 * 12


def test_the_trace_has_each_steps_loads(tmp_path):
    trace = tmp_path / "new folder" / "loads.csv"
    job = SPREAD | {"num-layers": 3, "moe-layer-freq": 2, "expert-load-trace": trace}
    run(job | {"train-iters": 9})  # Its trace is replaced.
    events = run(job)
    header, *rows = csv.reader(trace.read_text().splitlines())
    assert header == ["step", "layer", *(f"e{expert}" for expert in range(8))]
    rows = [[int(cell) for cell in row] for row in rows]
    assert [row[:2] for row in rows] == [[step, layer] for step in range(6) for layer in (0, 2)]
    assert {sum(row[2:]) for row in rows} == {2 * TOKENS}
    peaks = [max(sum(row[2:6]), sum(row[6:])) / TOKENS for row in rows]
    expected = [statistics.mean(pair) for pair in zip(peaks[::2], peaks[1::2], strict=True)]
    assert events.column("expert_imbalance") == pytest.approx(expected)


def test_reports_that_cannot_be_written_are_refused_and_no_file_is_harmed(tmp_path):
    notes = tmp_path / "notes.csv"
    notes.write_text("not a trace\n")
    job = MOE | {"expert-load-trace": notes, "tensorboard-dir": notes / "board"}
    errors = ballast("run", *flags(job), status=2).stderr
    assert "is not a load trace. Give --expert-load-trace another path" in errors
    assert "Not a directory. Give --tensorboard-dir another path" in errors
    assert notes.read_text() == "not a trace\n"


def scalars(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reader = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(point.step, point.value) for point in reader.Scalars(tag)]
        for tag in reader.Tags()["scalars"]
    }


def test_tensorboard_reads_the_jobs_curves(tmp_path):
    job = MOE | {"tensorboard-dir": tmp_path / "board", "tensorboard-log-interval": 2}
    events = run(job | {"moe-aux-loss-coeff": 0.01, "eval-interval": 3, "eval-iters": 1})
    curves = scalars(tmp_path / "board")
    for tag, field in {
        "lm loss": "lm_loss",
        "load_balancing_loss": "aux_loss",
        "grad-norm": "grad_norm",
        "learning-rate": "next_learning_rate",
    }.items():
        values = events.column(field)
        assert curves[tag] == [(step, pytest.approx(values[step - 1])) for step in (2, 4, 6)]
    losses = [e["lm_loss"] for e in events.of("eval") if e["split"] == "validation"]
    assert curves["lm loss validation"] == [
        (3, pytest.approx(losses[0])),
        (6, pytest.approx(losses[1])),
    ]
    assert curves["lm loss validation ppl"][0][1] == pytest.approx(math.exp(losses[0]))


def test_tensorboard_shows_each_step_of_a_restarted_job_once(cluster, tmp_path):
    worker = cluster.start_worker()
    job_id = cluster.submit(DENSE | ENDLESS | {"tensorboard-dir": tmp_path / "board"})
    cluster.wait_for_step(job_id)
    worker.stop()
    cluster.start_worker()
    cluster.wait_for_step(job_id, attempt=2)
    wait_for(lambda: len(list((tmp_path / "board").iterdir())) == 2, "a second file")
    cluster.command("cancel", job_id)
    steps = [step for step, _ in scalars(tmp_path / "board")["lm loss"]]
    assert steps == list(range(1, len(steps) + 1))
