"""Tensor, sequence and pipeline parallelism in real jobs. stage_test.cc compares each gradient."""

import functools
import os
import re
import signal

import pytest
from exposition import Scrape
from harness import DENSE, ENDLESS, MOE, inspect, run, validate, wait_for
from saved_tensors import same_tensors


def layout(world, tensor=1, stages=1, experts=1, **more):
    sizes = {"tensor": tensor, "pipeline": stages, "expert": experts}
    chosen = {f"{kind}-model-parallel-size": size for kind, size in sizes.items()}
    return chosen | {"world-size": world} | {k.replace("_", "-"): v for k, v in more.items()}


# Dropout is on, and no tensor-parallel size divides the 257 ids.
SHAPE = {"num-layers": 4, "make-vocab-size-divisible-by": 1, "use-distributed-optimizer": True}
SHAPE |= {"eval-interval": 3, "eval-iters": 3, "split": "8,2"}
MODELS = {
    "dense": DENSE | SHAPE,
    "MoE": MOE | SHAPE | {"moe-aux-loss-coeff": 0.01, "sequence-parallel": True},
}
LAYOUTS = {
    "TP 2": layout(2, tensor=2),
    "TP 2, SP": layout(2, tensor=2, sequence_parallel=True),
    "PP 2": layout(2, stages=2),
    "PP 2, interleaved": layout(2, stages=2, num_layers_per_virtual_pipeline_stage=1),
    "PP 2, uneven": layout(2, stages=2, decoder_first_pipeline_num_layers=1),
    "TP 2, EP 2": layout(2, tensor=2, experts=2),
    "PP 2, EP 2": layout(4, stages=2, experts=2),
    "TP 2, PP 2, DP 2": layout(8, tensor=2, stages=2),
}
CASES = [("dense", name) for name in LAYOUTS if "EP" not in name]
CASES += [("MoE", name) for name in LAYOUTS if name not in ("TP 2", "PP 2, uneven")]
PLACEMENT = {"enable-expert-placement": True, "expert-placement-freq": 2}


@functools.cache
def on_one_rank(model):
    return run(MODELS[model])


@pytest.mark.parametrize(("model", "name"), CASES)
def test_every_layout_trains_the_same_job_and_opens_in_another(model, name, tmp_path):
    job = MODELS[model] | LAYOUTS[name]
    events, expected = run(job | {"save": tmp_path / "first"}), on_one_rank(model)
    for field in ("lm_loss", "aux_loss", "grad_norm"):
        assert events.column(field) == pytest.approx(expected.column(field), rel=1e-4)
    losses = [[each["lm_loss"] for each in one.of("eval")] for one in (events, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert inspect(tmp_path / "first")["weights_digest"] == events.digest

    # Each layout is loaded into once, and from once.
    names = [other for kind, other in CASES if kind == model]
    other = MODELS[model] | LAYOUTS[names[names.index(name) - 2]]
    assert (
        run(other | {"load": tmp_path / "first", "save": tmp_path / "next"}).digest == events.digest
    )
    assert same_tensors(tmp_path / "first/iter_0000006", tmp_path / "next/iter_0000006")


def test_shards_of_one_tensor_parallel_size_open_under_another_and_on_one_rank(tmp_path):
    job = MODELS["dense"] | {"bf16": True, "reuse-fp32-param": True, "quant-states": "fp8"}
    job |= {"ffn-hidden-size": 101}
    saved = run(job | layout(4, tensor=4, save=tmp_path))
    for other in (layout(1), layout(4, tensor=2)):
        assert run(job | other | {"load": tmp_path}).digest == saved.digest


@pytest.mark.parametrize(
    ("model", "name"), [("dense", "TP 2"), ("MoE", "TP 2, EP 2"), ("MoE", "PP 2, EP 2")]
)
def test_all_lossless_features_change_no_bit(model, name):
    baseline = MODELS[model] | LAYOUTS[name] | {"bf16": True}
    features = {"reuse-fp32-param": True, "recompute-activation-function": True}
    features |= {"recompute-granularity": "full", "recompute-method": "block"}
    features |= {"recompute-num-layers": 1, "reset-bucket-group-order": True}
    features |= {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}
    events = run(baseline | features | (PLACEMENT if model == "MoE" else {}))
    expected = run(baseline | {"use-distributed-optimizer": False})
    assert events.column("lm_loss") == expected.column("lm_loss")
    assert events.digest == expected.digest
    assert model == "dense" or sum(plan["experts_moved"] for plan in events.of("placement")) > 0


def test_a_killed_rank_of_a_pipeline_resumes_exactly(cluster, tmp_path):
    job = MODELS["MoE"] | LAYOUTS["PP 2, EP 2"] | PLACEMENT | {"train-iters": 40, "eval-iters": 0}
    worker = cluster.start_worker("--slots", 4)
    job_id = cluster.submit(job | {"save": tmp_path / "save", "save-interval": 3})
    wait_for(lambda: int(cluster.status(job_id)["checkpoint_iteration"]) > 0, "a checkpoint")
    os.kill(worker.trainers()[-1], signal.SIGKILL)
    events = cluster.watch(job_id)
    assert "Resumed after step " in events.log
    assert events.digest == run(job).digest


def by_rank(events, field):
    return [int(rank[field]) for rank in events.of("summary")[0]["ranks"]]


WIDE = DENSE | {"num-layers": 8, "hidden-size": 128, "seq-length": 64, "train-iters": 1}
WIDE |= {"position-embedding-type": "rope", "micro-batch-size": 1, "global-batch-size": 8}


@functools.cache
def measured(**sizes):
    job = WIDE | layout(**sizes)
    events, estimate = run(job), validate(job)["plan"]["memory"]
    for field, tolerance in (("state_bytes", 0.01), ("activation_bytes", 0.05)):
        own = by_rank(events, field)[estimate["rank"]]
        assert int(estimate[field]) == pytest.approx(own, rel=tolerance)
    assert events.memory("peak_rss_bytes") <= int(estimate["peak_bytes"])
    return by_rank(events, "state_bytes"), by_rank(events, "activation_bytes")


def test_tensor_parallelism_halves_the_state_and_sequence_parallelism_the_activations():
    (state,), (activations,) = measured(world=1)
    states, shared = measured(world=2, tensor=2)
    assert states == pytest.approx([state / 2] * 2, rel=0.01)
    # Of a layer's 16 hidden sizes for each token, 4 lie outside attention and the MLP.
    assert shared == pytest.approx([activations * (4 + 12 / 2) / 16] * 2, rel=0.02)
    _, split = measured(world=2, tensor=2, sequence_parallel=True)
    assert split == pytest.approx([activations / 2] * 2, rel=0.02)


def test_a_stage_holds_its_layers_and_only_the_micro_batches_that_its_schedule_needs():
    (state,), (activations,) = measured(world=1)
    states, held = measured(world=4, stages=4)
    embedding = 384 * 128 * 16
    layers = (state - embedding) / 4
    # The two ends each hold the tied embedding.
    assert states == pytest.approx(
        [layers + embedding, layers, layers, layers + embedding], rel=0.01
    )
    assert [round(each / (activations / 4)) for each in held] == [4, 3, 2, 1]
    _, held = measured(world=2, stages=2, num_layers_per_virtual_pipeline_stage=2)
    assert [round(each / (activations / 4)) for each in held] == [5, 3]


def test_metrics_and_the_load_report_cover_every_stage_once(cluster):
    workers = [cluster.start_worker("--slots", 2) for _ in range(2)]
    job = (
        MODELS["MoE"] | layout(4, tensor=2, stages=2, experts=2, print_expert_load=True) | PLACEMENT
    )
    events = cluster.watch(cluster.submit(job))
    scrape = Scrape(*workers)
    tokens = 6 * 8 * 16
    assert scrape.total("ballast_train_tokens_total") == tokens
    for name in ("ballast_expert_tokens_total", "ballast_rank_tokens_total"):
        assert scrape.total(name) == 4 * 2 * tokens
    held = scrape.values("ballast_rank_tokens_total", "layer", "rank").keys()
    assert held == {(str(n), str(n // 2 * 2 + i)) for n in range(4) for i in range(2)}
    line = r"after expert placement \| iteration: 6 \| rank: (\d).* pp: (\d).* layer: (\d)"
    assert ["".join(each) for each in re.findall(line, events.log)] == ["000", "001", "210", "211"]
    assert all(0 < bubble < 1 for bubble in events.column("pipeline_bubble"))


def test_status_names_the_slowest_rank_and_its_worker(cluster):
    cluster.start_worker("--slots", 2, "--name", "roomy")
    # The second stage has fifteen times the layers.
    job = DENSE | ENDLESS | layout(2, stages=2, num_layers=16, decoder_first_pipeline_num_layers=1)
    job_id = cluster.submit(job)
    wait_for(lambda: int(cluster.status(job_id)["iteration"]) > 10, "ten steps")
    assert cluster.status(job_id)["slowest_rank"]["rank"] == 1
    assert re.search(
        r"slowest rank is 1, on worker .*roomy", cluster.command("status", job_id).stdout
    )
