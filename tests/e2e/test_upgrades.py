"""Daemons of different versions side by side, and stores that another version wrote."""

import contextlib
import shutil
import sqlite3

import pytest
from harness import DENSE, ENDLESS, SPREAD, ballast, wait_for

OLD = ("--revision", "old")
NEW = ("--revision", "new")
# JobSpec's `extra_args` with one entry. Appending to a serialized message merges into it.
RETIRED_FLAG = b"\xaa\x01\x0e\x0a\x0cretired-flag"
# Plan's `patches` with an empty one, which no trainer knows.
RETIRED_PATCH = b"\x1a\x00"


def open_store(folder):
    return contextlib.closing(sqlite3.connect(folder / "jobs.sqlite", isolation_level=None))


def upgrade_coordinator(cluster, **suffixes):
    """Each suffix goes after that column of `plans`, as if the old version had written it."""
    cluster.coordinator.stop()
    with open_store(cluster.folder / "state") as store:
        for column, suffix in suffixes.items():
            for job, blob in store.execute(f"SELECT job, {column} FROM plans").fetchall():
                store.execute(f"UPDATE plans SET {column} = ? WHERE job = ?", (blob + suffix, job))
    cluster.start_coordinator(*NEW)


def wait_for_another_step(cluster, job_id):
    reached = int(cluster.status(job_id)["iteration"])
    wait_for(lambda: int(cluster.status(job_id)["iteration"]) > reached, "another step")


def test_a_rolling_upgrade_drains_a_job_once(bare_cluster, tmp_path):
    cluster = bare_cluster
    cluster.start_coordinator(*OLD)
    old_workers = [cluster.start_worker(*OLD) for _ in range(3)]
    job_id = cluster.submit(SPREAD | ENDLESS | {"save": tmp_path / "save", "save-interval": 10**6})
    cluster.wait_for_step(job_id)
    upgrade_coordinator(cluster)
    wait_for(lambda: sum(w["connected"] for w in cluster.call("workers")) == 3, "the old workers")
    wait_for_another_step(cluster, job_id)

    first, *others = sorted(old_workers, key=lambda worker: not worker.trainers())
    first.stop()
    cluster.start_worker(*NEW)
    wait_for(lambda: cluster.status(job_id)["state"] == "JOB_STATE_QUEUED", "the drain")
    version = ballast("--version").stdout.split()[1]
    reason = cluster.status(job_id)["reason"]
    assert "it needs 2 slots, and they have 1" in reason
    assert f"The coordinator has version '{version}+new'" in reason
    assert f"2 workers of version '{version}+old'" in reason

    for worker in others:
        worker.stop()
        cluster.start_worker(*NEW)
        cluster.wait_for_step(job_id, attempt=2)
    wait_for_another_step(cluster, job_id)
    job = cluster.status(job_id)
    assert (job["attempt"], job["restarts"]) == (2, 0)


def test_a_worker_of_another_version_is_not_asked_to_check_files(bare_cluster, tmp_path):
    cluster = bare_cluster
    cluster.start_coordinator(*NEW)
    cluster.start_worker(*OLD)
    job_id = cluster.submit(DENSE | {"data-path": tmp_path / "late.txt"})
    assert "Waits for workers of the right version" in cluster.status(job_id)["reason"]
    assert "gets nothing new" in cluster.coordinator.log_path.read_text()
    shutil.copyfile(DENSE["data-path"], tmp_path / "late.txt")
    cluster.start_worker(*NEW)
    assert cluster.watch(job_id).states == ["QUEUED", "RUNNING", "SUCCEEDED"]


def start_a_running_and_a_queued_job(cluster):
    cluster.start_coordinator(*OLD)
    worker = cluster.start_worker(*OLD)
    running = cluster.submit(DENSE | ENDLESS)
    queued = cluster.submit(DENSE | {"priority": -1})
    cluster.wait_for_step(running)
    return worker, running, queued


def test_a_job_that_the_new_version_refuses_fails_before_its_next_attempt(bare_cluster):
    cluster = bare_cluster
    worker, running, queued = start_a_running_and_a_queued_job(cluster)
    upgrade_coordinator(cluster, spec=RETIRED_FLAG)
    assert cluster.status(queued)["state"] == "JOB_STATE_FAILED"
    wait_for_another_step(cluster, running)
    worker.stop()
    for job_id in (queued, running):
        reason = cluster.watch(job_id, status=1).reason
        assert "accepted by another version" in reason
        assert "retired-flag" in reason


def test_the_next_attempt_gets_the_new_versions_plan(bare_cluster):
    cluster = bare_cluster
    worker, running, queued = start_a_running_and_a_queued_job(cluster)
    upgrade_coordinator(cluster, plan=RETIRED_PATCH)
    wait_for_another_step(cluster, running)
    worker.stop()
    cluster.start_worker("--slots", 2, *NEW)
    cluster.wait_for_step(running, attempt=2)
    assert cluster.watch(queued).states[-1] == "SUCCEEDED"


@pytest.mark.parametrize("killed", [False, True])
def test_a_newer_store_is_refused_and_left_untouched(cluster, tmp_path, killed):
    cluster.submit(DENSE)
    cluster.coordinator.stop()
    state = tmp_path / "state"
    with open_store(state) as store:
        store.execute("PRAGMA user_version = 99")
        if killed:  # While it is open, the change is only in the write-ahead log.
            state = shutil.copytree(state, tmp_path / "killed")

    def files():
        """SQLite rebuilds its index of the log whenever it opens the store."""
        return {f.name: f.read_bytes() for f in state.iterdir() if f.name != "jobs.sqlite-shm"}

    before = files()
    assert ("jobs.sqlite-wal" in before) == killed
    addresses = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    refusal = ballast("coordinator", "--state-dir", state, *addresses, status=1).stderr
    assert "has schema version 99" in refusal
    assert files() == before
