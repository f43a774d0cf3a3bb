"""The coordinator's limits on its queue, its watchers and a job's log."""

import json
import signal
import subprocess

from harness import DENSE, ENDLESS, TIMEOUT, wait_for

NOTICE = "Later lines are dropped"
REQUEST = {
    "spec": {
        "args": {
            "num_layers": 1,
            "hidden_size": 32,
            "num_attention_heads": 4,
            "seq_length": 16,
            "micro_batch_size": 1,
            "train_iters": 1,
            "lr": 1e-3,
            "mock_data": True,
        }
    }
}


def log_of(cluster, job_id):
    events = cluster.call("logs", job_id)
    return [event["log"]["text"] for event in events if "log" in event]


def test_a_full_queue_refuses_a_new_job_but_not_a_retry(bare_cluster):
    cluster = bare_cluster
    cluster.start_coordinator("--max-queued-jobs", 2)
    keyed = DENSE | {"idempotency-key": "once"}
    first, second = cluster.submit(keyed), cluster.submit(DENSE)
    refusal = cluster.rpc("ballast.v1.Coordinator/SubmitJob", REQUEST).stderr
    assert "ResourceExhausted" in refusal
    assert "holds 2 jobs, and the coordinator's --max-queued-jobs is 2" in refusal
    assert cluster.submit(keyed) == first
    cluster.call("cancel", second)
    third = cluster.submit(DENSE)

    cluster.coordinator.stop()
    cluster.start_coordinator("--max-queued-jobs", 1)  # A lower limit loses no job.
    cluster.start_worker()
    assert [cluster.watch(job_id).states[-1] for job_id in (first, third)] == ["SUCCEEDED"] * 2


def test_a_job_that_restarts_returns_to_a_full_queue(bare_cluster):
    cluster = bare_cluster
    cluster.start_coordinator("--max-queued-jobs", 1)
    worker = cluster.start_worker()
    running = cluster.submit(DENSE | ENDLESS)
    cluster.wait_for_step(running)
    cluster.submit(DENSE)
    worker.stop()
    wait_for(lambda: cluster.status(running)["state"] == "JOB_STATE_QUEUED", "the drain")
    cluster.start_worker()
    cluster.wait_for_step(running, attempt=2)


def test_a_full_log_ends_with_a_notice_and_other_events_go_on(bare_cluster):
    cluster = bare_cluster
    cluster.start_coordinator("--max-log-size", 1000)
    cluster.start_worker()
    job_id = cluster.submit(DENSE | {"train-iters": 40, "log-interval": 1})
    events = cluster.watch(job_id)
    assert [int(i) for i in events.column("iteration")] == list(range(1, 41))
    assert events.digest
    *kept, last = log_of(cluster, job_id)
    assert NOTICE in last
    assert "--max-log-size" in last
    assert any("lm loss" in line for line in kept)
    assert sum(len(line) + 1 for line in kept) <= 1000


def test_a_logs_size_and_its_end_survive_a_restart(bare_cluster):
    cluster = bare_cluster
    cluster.start_coordinator()
    cluster.start_worker()
    job_id = cluster.submit(DENSE | ENDLESS | {"log-interval": 1})

    def log_after_a_restart(limit):
        cluster.coordinator.stop(signal.SIGKILL)
        cluster.start_coordinator("--max-log-size", limit)
        reached = int(cluster.status(job_id)["iteration"])
        wait_for(lambda: int(cluster.status(job_id)["iteration"]) > reached + 3, "more steps")
        return log_of(cluster, job_id)

    wait_for(lambda: len(log_of(cluster, job_id)) > 50, "a long log")
    # The limit is spent already, and a count that began afresh would leave room for many steps.
    log = log_after_a_restart(sum(map(len, log_of(cluster, job_id))))
    assert [line for line in log if NOTICE in line] == log[-1:]
    assert log_after_a_restart(10**9) == log


def test_a_frozen_watcher_holds_nobody_up_and_misses_nothing(cluster):
    # Their events are several times the 64 KiB that grpcurl lets a server send ahead.
    steps = 1000
    tiny = {"num-layers": 1, "global-batch-size": 2, "log-interval": 1}
    job_id = cluster.submit(DENSE | tiny | {"train-iters": steps})
    request = json.dumps({"job_id": job_id, "include_logs": True})
    command = ["grpcurl", "-plaintext", "-d", request, cluster.address]
    command += ["ballast.v1.Coordinator/WatchJob"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as frozen:
        assert frozen.stdout.readline() == "{\n"
        frozen.send_signal(signal.SIGSTOP)
        try:
            cluster.start_worker()
            assert len(cluster.watch(job_id).of("step")) == steps
            assert cluster.watch(cluster.submit(DENSE)).states[-1] == "SUCCEEDED"
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert frozen.stdout.read().count('"step": {') == steps
        assert frozen.wait(TIMEOUT) == 0
