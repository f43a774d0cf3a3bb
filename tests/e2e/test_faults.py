"""Trainers, workers and the coordinator die or come late."""

import os
import signal
import subprocess
import urllib.error

import pytest
from harness import (
    BIN,
    ENDLESS,
    SPREAD,
    Events,
    clean_environment,
    http_get,
    is_running,
    run,
    wait_for,
)

# Long enough to be caught in the middle.
LONG = SPREAD | {"train-iters": 200}


def test_a_killed_trainer_restarts_the_job_to_the_same_weights(cluster):
    worker = cluster.start_worker("--slots", 2)
    job_id = cluster.submit(LONG)
    cluster.wait_for_step(job_id)
    os.kill(max(worker.trainers()), signal.SIGKILL)
    events = cluster.watch(job_id)
    assert events.states == ["QUEUED", "RUNNING", "QUEUED", "RUNNING", "SUCCEEDED"]
    assert "killed by SIGKILL" in events.of("state")[2]["reason"]
    assert "from its beginning" in events.of("state")[2]["reason"]
    assert events.digest == run(LONG).digest


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_ends_the_attempt_by_name_and_leaves_no_trainer(bare_cluster, fault):
    bare_cluster.start_coordinator("--worker-timeout", 3)
    steady, doomed = (bare_cluster.start_worker("--name", name) for name in ("steady", "doomed"))
    job_id = bare_cluster.submit(SPREAD | ENDLESS | {"max-restarts": 0})
    bare_cluster.wait_for_step(job_id)
    trainers = steady.trainers() + doomed.trainers()
    doomed.process.send_signal(fault)
    wait_for(lambda: not bare_cluster.status(job_id)["state"].endswith("RUNNING"), "the end")
    reason = bare_cluster.status(job_id)["reason"]
    assert "(doomed)" in reason
    assert (
        "without spending a restart" if fault == signal.SIGTERM else "--max-restarts 0"
    ) in reason
    doomed.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not any(map(is_running, trainers)), "the trainers to end")


def test_jobs_outlive_a_killed_coordinator_and_each_event_shows_once(cluster):
    worker = cluster.start_worker("--slots", 2)
    running, queued = cluster.submit(LONG), cluster.submit(SPREAD)
    command = [BIN / "ballast", "watch", running, "--json", "--coordinator", cluster.address]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=clean_environment()
    ) as watch:
        seen = "".join(watch.stdout.readline() for _ in range(5))
        cluster.coordinator.stop(signal.SIGKILL)
        wait_for(lambda: not worker.trainers(), "the job to finish without a coordinator")
        cluster.start_coordinator()
        events = Events(seen + watch.stdout.read())
    assert events.states == ["QUEUED", "RUNNING", "SUCCEEDED"]
    assert [int(i) for i in events.column("iteration")] == list(range(1, 201))
    assert cluster.watch(queued).states[-1] == "SUCCEEDED"


def test_workers_may_come_before_the_coordinator_and_a_job_waits_for_the_last(cluster):
    cluster.coordinator.stop()
    early = cluster.start_worker(wait=False)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        http_get(early.http, "/readyz")
    cluster.start_coordinator()
    job_id = cluster.submit(SPREAD)
    wait_for(lambda: "Lacks 1 slot" in cluster.status(job_id)["reason"], "the early worker")
    cluster.start_worker()
    assert cluster.watch(job_id).of("state")[-1]["attempt"] == 1
    assert http_get(early.http, "/readyz") == "ok\n"


def test_what_a_broken_trainer_prints_reaches_the_jobs_log(cluster, tmp_path):
    trainer = tmp_path / "trainer"
    trainer.write_text("#!/bin/sh\necho 'libtorch.so: cannot open' >&2\nexit 127\n")
    trainer.chmod(0o755)
    cluster.start_worker("--slots", 2, "--trainer", trainer)
    job_id = cluster.submit(SPREAD | {"max-restarts": 1})
    events = cluster.watch(job_id, status=1)
    assert events.of("state")[-1]["attempt"] == 2
    assert "exited with status 127" in events.reason
    assert "libtorch.so: cannot open" in cluster.command("logs", job_id).stdout
