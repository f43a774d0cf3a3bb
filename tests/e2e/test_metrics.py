"""What the daemons export, against their jobs' events and load traces, and against the docs."""

import itertools
import os
import re
import signal
import time
from collections import Counter
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy
import pytest
from exposition import Scrape
from harness import DENSE, ENDLESS, MOE, ROOT, SPREAD, Cluster, wait_for
from prometheus import Prometheus, promtool

DOCS = (ROOT / "docs/metrics.md").read_text()
PLACEMENT = {"enable-expert-placement": True, "expert-placement-freq": 3}
PIPELINED = {"world-size": 4, "pipeline-model-parallel-size": 2}
EVALUATED = {"eval-interval": 4, "eval-iters": 1, "split": "9,1"}


@pytest.fixture
def prometheus(cluster):
    with closing(Prometheus(cluster)) as prometheus:
        yield prometheus


def read_trace(path):
    """Tokens by step, MoE layer and expert."""
    rows = numpy.loadtxt(path, delimiter=",", skiprows=1)
    return rows[:, 2:].reshape(len(set(rows[:, 0])), len(set(rows[:, 1])), -1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Four ranks on two workers, in two expert-parallel groups. Layer 0 of the three is dense."""
    trace = tmp_path_factory.mktemp("finished") / "loads.csv"
    job = SPREAD | PLACEMENT | EVALUATED | {"world-size": 4, "train-iters": 13}
    job |= {"num-layers": 3, "moe-layer-freq": "[0]*1+[1]*2", "expert-load-trace": trace}
    with closing(Cluster(trace.parent)) as cluster:
        cluster.start_coordinator()
        workers = [cluster.start_worker("--slots", 2) for _ in range(2)]
        job_id = cluster.submit(job)
        events = cluster.watch(job_id)
        scrape = Scrape(*workers)
    return SimpleNamespace(job_id=job_id, events=events, scrape=scrape, loads=read_trace(trace))


def per_layer(scrape, name):
    return [value for _, value in sorted(scrape.values(name, "layer").items())]


def series_formula(**sizes):
    (formula,) = re.findall(r"^series = (.+)$", DOCS, re.MULTILINE)
    return eval(formula, sizes)


def test_expert_counts_add_up_to_tokens_times_top_k_in_each_layer(cluster, prometheus):
    for _ in range(2):
        cluster.start_worker("--slots", 2)
    job = SPREAD | {"world-size": 4, "moe-router-topk": 3, "train-iters": 12}
    job |= PLACEMENT | EVALUATED  # Evaluation must not count.
    job |= {"recompute-granularity": "full", "recompute-method": "block"}  # Nor must recompute.
    job_id = cluster.submit(job | {"recompute-num-layers": 1})
    events = cluster.watch(job_id)
    moved = sum(plan["experts_moved"] for plan in events.of("placement"))
    assert moved > 0

    tokens = 12 * 8 * 16
    query = partial(prometheus.query, at=prometheus.wait_for_scrape(*cluster.daemons))
    assert query("sum(ballast_train_tokens_total)") == {(): tokens}
    for name in ("ballast_expert_tokens_total", "ballast_rank_tokens_total"):
        sums = query(f'sum by (layer) ({name}{{job_id="{job_id}"}})')
        assert sums == {("0",): 3 * tokens, ("1",): 3 * tokens}
    assert query("count(ballast_rank_tokens_total)") == {(): 2 * 4}
    assert query("sum(ballast_expert_migrations_total)") == {(): moved}
    last_imbalance = events.column("expert_imbalance")[-1]
    assert query("avg(ballast_expert_imbalance_ratio)")[()] == pytest.approx(last_imbalance)
    assert query('sum(ballast_jobs_ended_total{state="succeeded"})') == {(): 1}


def test_each_expert_has_one_series_with_the_whole_jobs_tokens(finished):
    totals = finished.loads.sum(axis=0)
    expected = {(str(row + 1), str(e)): tokens for (row, e), tokens in numpy.ndenumerate(totals)}
    assert finished.scrape.values("ballast_expert_tokens_total", "layer", "expert") == expected


def test_the_experts_ranks_explain_the_last_steps_balance(finished):
    scrape, loads = finished.scrape, finished.loads[-1]
    ranks = scrape.values("ballast_expert_rank", "layer", "expert")
    homes = numpy.array([[ranks[layer, str(e)] for e in range(8)] for layer in "12"])
    assert (homes != numpy.arange(8) // 4).any()
    assert (numpy.sort(homes) == numpy.arange(8) // 4).all()

    mean = loads.sum(axis=1) / 2
    busiest = numpy.max([(loads * (homes == rank)).sum(axis=1) for rank in range(2)], axis=0)
    in_order = loads.reshape(2, 2, 4).sum(axis=2).max(axis=1)
    hottest_with_lightest = loads.max(axis=1) + numpy.sort(loads)[:, :3].sum(axis=1)
    for name, tokens in {
        "ballast_expert_imbalance_ratio": busiest,
        "ballast_expert_static_imbalance_ratio": in_order,
        "ballast_expert_imbalance_bound_ratio": numpy.maximum(mean, hottest_with_lightest),
    }.items():
        assert per_layer(scrape, name) == pytest.approx(tokens / mean), name


def test_tokens_by_rank_and_migrations_add_up_to_the_events(finished):
    scrape, events = finished.scrape, finished.events
    by_place_in_group = [0, 0]
    for (_, rank), tokens in scrape.values("ballast_rank_tokens_total", "layer", "rank").items():
        by_place_in_group[int(rank) % 2] += tokens
    assert by_place_in_group == list(numpy.array(events.column("rank_tokens"), int).sum(axis=0))
    for name, field in {
        "ballast_expert_migrations_total": "experts_moved",
        "ballast_expert_migration_bytes_total": "bytes",
        "ballast_expert_migration_seconds_total": "seconds",
    }.items():
        total = sum(float(plan[field]) for plan in events.of("placement"))
        assert total > 0
        assert scrape.value(name) == pytest.approx(total), name


def test_the_training_gauges_are_those_of_the_last_step_and_validation(finished):
    step = finished.events.of("step")[-1]
    validation = [e for e in finished.events.of("eval") if e["split"] == "validation"][-1]
    expected = {
        "ballast_train_iteration": 13,
        "ballast_train_loss": step["lm_loss"],
        "ballast_validation_loss": validation["lm_loss"],
        "ballast_gradient_norm": step["grad_norm"],
        "ballast_learning_rate": step["learning_rate"],
        "ballast_train_tokens_per_second": 8 * 16 / step["seconds"],
        "ballast_train_tflops_per_rank": step["tflops_per_rank"],
        "ballast_skipped_steps_total": 0,
    }
    assert {name: finished.scrape.value(name) for name in expected} == pytest.approx(expected)


def test_each_rank_has_its_phases_and_the_memory_of_the_summary(finished):
    scrape = finished.scrape
    seconds = scrape.values("ballast_phase_seconds_total", "rank", "phase")
    in_experts = scrape.values("ballast_expert_compute_seconds_total", "rank")
    memory = scrape.values("ballast_memory_bytes", "rank", "kind")
    (meaning,) = re.findall(r"^\| `ballast_phase_seconds_total` .*\|(.+)\|$", DOCS, re.MULTILINE)
    assert seconds.keys() == set(itertools.product("0123", re.findall("`(.+?)`", meaning)))
    assert {phase for (_, phase), value in seconds.items() if value == 0} == {"load", "checkpoint"}
    for rank, summary in zip("0123", finished.events.of("summary")[0]["ranks"], strict=True):
        assert 0 < in_experts[rank,] < seconds[rank, "forward"] + seconds[rank, "backward"]
        assert memory[rank, "state"] == int(summary["state_bytes"])
        assert memory[rank, "activations"] == int(summary["activation_bytes"])
        assert memory[rank, "state"] < memory[rank, "peak_resident"]
        assert memory[rank, "peak_resident"] <= int(summary["peak_rss_bytes"])


def test_the_docs_formula_counts_a_real_jobs_series(finished):
    series = finished.scrape.of_job(finished.job_id)
    phases = len({sample.labels["phase"] for sample in series if "phase" in sample.labels})
    assert len(series) == series_formula(L=2, E=8, R=4, W=2, P=phases)
    assert f"{series_formula(L=58, E=256, R=32, W=4, P=phases):,} series" in DOCS


def test_dead_experts_replicas_and_dropped_tokens(cluster, tmp_path):
    worker = cluster.start_worker("--slots", 2)
    # So few tokens that some of the experts must go without, and a full one must drop some.
    job = SPREAD | PLACEMENT | {"num-experts": 128, "seq-length": 2, "micro-batch-size": 2}
    job |= {"global-batch-size": 4, "train-iters": 14, "expert-load-trace": tmp_path / "loads.csv"}
    events = cluster.watch(cluster.submit(job | {"moe-expert-capacity-factor": 1}))
    scrape = Scrape(worker)
    dead = (read_trace(tmp_path / "loads.csv")[-10:].sum(axis=0) == 0).sum(axis=1)
    assert dead.all()
    assert per_layer(scrape, "ballast_dead_experts") == list(dead)
    dropped = sum(map(int, events.column("tokens_dropped")))
    assert scrape.total("ballast_expert_dropped_tokens_total") == dropped > 0
    assert per_layer(scrape, "ballast_expert_replicas") == [0, 0]

    # Of two experts on two ranks, only a replica of the hotter one can level the load.
    job = (
        SPREAD
        | PLACEMENT
        | {"num-experts": 2, "moe-router-topk": 1, "moe-router-pre-softmax": True}
    )
    job_id = cluster.submit(job | {"expert-placement-spare-slots": 1})
    cluster.watch(job_id)
    series = Scrape(worker).of_job(job_id)
    assert 0 < sum(s.value for s in series if s.name == "ballast_expert_replicas") <= 2 * 2


def test_promtool_and_the_docs_accept_every_metric_and_a_name_stays_a_label(cluster):
    worker = cluster.start_worker("--slots", 4)
    name = 'a "b" \\n c\\\n"} 1\nballast_forged 1'
    job_id = cluster.submit(
        SPREAD | PIPELINED | ENDLESS | EVALUATED | {"name": name, "user": "ops"}
    )
    wait_for(lambda: Scrape(worker).values("ballast_validation_loss"), "a validation")
    scrape = Scrape(cluster.coordinator, worker)
    assert [promtool("check", "metrics", text=page) for page in scrape.pages] == ["", ""]
    labels = ("job_id", "name", "user")
    assert scrape.values("ballast_job_info", *labels) == {(job_id, name, "ops"): 1}

    exported = {name: set() for name in scrape.types}
    for sample in scrape.samples:
        family = re.sub("_(bucket|sum|count)$", "", sample.name)
        exported[family] |= sample.labels.keys() - {"job_id", "le"}
    rows = re.findall(r"^\| `(ballast_\w+)` \| (\w+) \|([^|]*)\|", DOCS, re.MULTILINE)
    assert {name: kind for name, kind, _ in rows} == scrape.types
    documented = {name: set(re.findall(r"\w+", cell)) - {"job_id"} for name, _, cell in rows}
    assert documented == exported


def test_a_job_that_restarts_elsewhere_leaves_its_counters_and_no_gauge(cluster):
    first = cluster.start_worker("--metrics-retention", 3600)
    job_id = cluster.submit(MOE | ENDLESS)
    wait_for(lambda: Scrape(first).values("ballast_dead_experts", "layer"), "a step")
    usurper = cluster.submit(DENSE | ENDLESS | {"priority": 1})
    os.kill(max(first.trainers()), signal.SIGKILL)
    cluster.wait_for_step(usurper)
    assert Scrape(cluster.coordinator).of_job(job_id) == []

    second = cluster.start_worker()
    wait_for(lambda: Scrape(second).values("ballast_train_loss"), "the second attempt")
    left = Scrape(first)
    assert {left.types[sample.name] for sample in left.of_job(job_id)} == {"counter"}
    coordinator = Scrape(cluster.coordinator)
    assert coordinator.value("ballast_job_restarts_total") == 1
    assert coordinator.values("ballast_job_info", "job_id") == {(job_id,): 1, (usurper,): 1}


def test_progress_advances_with_a_job_and_only_a_silent_worker_counts_as_lost(bare_cluster):
    bare_cluster.start_coordinator("--worker-timeout", 3)

    def scrape():
        return Scrape(bare_cluster.coordinator)

    worker = bare_cluster.start_worker()
    submitted = time.time()
    bare_cluster.wait_for_step(bare_cluster.submit(DENSE | ENDLESS))
    progress = "ballast_job_last_progress_timestamp_seconds"
    first = scrape().value(progress)
    assert int(submitted) <= first <= time.time()
    wait_for(lambda: scrape().value(progress) > first, "progress")
    worker.stop()
    wait_for(lambda: scrape().total("ballast_workers") == 0, "the worker to go")
    assert scrape().value("ballast_workers_lost_total") == 0
    bare_cluster.start_worker().stop(signal.SIGKILL)
    assert wait_for(lambda: scrape().value("ballast_workers_lost_total"), "the loss") == 1


def test_jobs_share_each_family(cluster):
    worker = cluster.start_worker()
    ids = [cluster.submit(DENSE) for _ in range(2)]
    cluster.watch(ids[-1])
    scrape = Scrape(worker)
    counted = scrape.values("ballast_train_tokens_total", "job_id")
    assert counted == {(job_id,): 6 * 8 * 16 for job_id in ids}
    assert scrape.pages[0].count("# TYPE ballast_train_tokens_total") == 1
    assert not [name for name in scrape.types if "expert" in name]


def test_a_moved_expert_is_on_one_rank_and_50_jobs_leave_no_series(cluster):
    workers = [cluster.start_worker("--metrics-retention", 1) for _ in range(2)]

    def series_by_metric():
        # The API's histogram gains series with each method's first call, and none with jobs.
        samples = Scrape(*cluster.daemons).samples
        return Counter(sample.name for sample in samples if "method" not in sample.labels)

    def homes():
        return Scrape(*workers).values("ballast_expert_rank", "job_id", "layer", "expert")

    wait_for(lambda: series_by_metric()["ballast_jobs"], "the coordinator's first count")
    before = series_by_metric()
    moving = cluster.submit(SPREAD | PLACEMENT | ENDLESS)
    wait_for(lambda: any(rank != int(e) // 4 for (*_, e), rank in homes().items()), "a move")
    assert homes().keys() == {(moving, layer, str(e)) for layer in "01" for e in range(8)}
    cluster.call("cancel", moving)

    for job_id in [cluster.submit(MOE | {"train-iters": 1}) for _ in range(50)]:
        assert cluster.watch(job_id).states[-1] == "SUCCEEDED"
        assert all(rank == 0 for (job, *_), rank in homes().items() if job != moving)
    wait_for(lambda: series_by_metric() == before, "the jobs' series to go")
