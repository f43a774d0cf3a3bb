"""No job and no client holds up another, and a healthy job outlives passing trouble."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import pytest
from fault_injection import HeldFile
from harness import (
    BIN,
    CORPUS,
    DENSE,
    ENDLESS,
    SPREAD,
    TIMEOUT,
    ballast,
    clean_environment,
    descendants,
    flags,
    http_get,
    inspect,
    is_running,
    run,
    saved_steps,
    wait_for,
)

SAVING = DENSE | ENDLESS | {"save-interval": 5, "keep-checkpoints": 2}


@pytest.fixture
def stuck_corpus(tmp_path):
    """Opening it blocks, as on a stuck mount."""
    path = tmp_path / "stuck.txt"
    shutil.copy(CORPUS, path)
    held = HeldFile(path)
    yield path, held
    held.release()


def test_a_stuck_check_holds_up_no_job_and_ends_on_cancel(cluster, stuck_corpus):
    worker = cluster.start_worker("--slots", 1)
    stuck = cluster.submit(DENSE | {"data-path": stuck_corpus[0], "priority": 9})
    stuck_corpus[1].wait_until_wanted()
    assert cluster.watch(cluster.submit(DENSE)).states[-1] == "SUCCEEDED"
    assert "check its files" in cluster.status(stuck)["reason"]
    (check,) = worker.checks()
    cluster.call("cancel", stuck)
    wait_for(lambda: not is_running(check), "the check to end")


def test_a_stuck_check_has_a_deadline_and_does_not_keep_its_worker_up(cluster, stuck_corpus):
    worker = cluster.start_worker()
    job = DENSE | {"data-path": stuck_corpus[0]}
    hasty = cluster.submit(job | {"progress-timeout": 1})
    assert "did not end within --progress-timeout 1" in cluster.watch(hasty, status=1).reason

    patient = cluster.submit(job)
    check = wait_for(worker.checks, "a check")[0]
    assert worker.stop() == 0
    wait_for(lambda: not is_running(check), "the check to end")
    stuck_corpus[1].release()
    cluster.start_worker()
    assert cluster.watch(patient).states[-1] == "SUCCEEDED"


def test_a_check_goes_to_the_worker_that_has_none(cluster, stuck_corpus):
    workers = [cluster.start_worker() for _ in range(2)]
    job = DENSE | {"data-path": stuck_corpus[0]}
    cluster.submit(job)
    cluster.watch(cluster.submit(DENSE))
    cluster.submit(job)
    wait_for(lambda: [len(worker.checks()) for worker in workers] == [1, 1], "a check on each")


@pytest.mark.parametrize(
    "name", ["iter_0000006/manifest.json", "latest_checkpointed_iteration.txt"]
)
def test_a_named_pipe_among_checkpoints_hangs_nothing(tmp_path, name):
    run(DENSE | {"save": tmp_path})
    (tmp_path / name).unlink()
    os.mkfifo(tmp_path / name)
    result = ballast("inspect", tmp_path, status=None)
    assert ("is not a regular file" in result.stderr) == name.endswith("json")


def test_probes_answer_beside_slow_clients_which_do_not_keep_a_daemon_up(cluster):
    for daemon in (cluster.start_worker(), cluster.coordinator):
        host, port = daemon.http.split(":")
        with contextlib.ExitStack() as stack:
            clients = [socket.create_connection((host, int(port))) for _ in range(100)]
            for client in clients:
                stack.enter_context(client).sendall(b"GET /metrics HTTP/1.1\r\nX-Slow: ")

            def drip(clients=clients):
                for client in clients:
                    with contextlib.suppress(OSError):
                        client.sendall(b"a")

            probe = stack.enter_context(socket.create_connection((host, int(port))))
            probe.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            probe.setblocking(False)

            def answer(probe=probe):
                drip()
                with contextlib.suppress(BlockingIOError):
                    return probe.recv(100)

            assert wait_for(answer, "the probe").startswith(b"HTTP/1.1 200")
            daemon.process.terminate()
            wait_for(lambda d=daemon: drip() or d.process.poll() is not None, "the daemon's end")
            assert daemon.process.returncode == 0


def test_each_new_checkpoint_renews_the_restarts(cluster, tmp_path):
    worker = cluster.start_worker()
    job_id = cluster.submit(SAVING | {"save": tmp_path / "save", "max-restarts": 1})
    for attempt in (1, 2, 3, 4):
        cluster.wait_for_step(job_id, attempt)
        wait_for_a_new_checkpoint(cluster, job_id)
        worker.kill_trainers(signal.SIGKILL)
    cluster.wait_for_step(job_id, 5)
    assert cluster.status(job_id)["restarts"] == 4


def wait_for_a_new_checkpoint(cluster, job_id):
    def saved():
        return int(cluster.status(job_id)["checkpoint_iteration"])

    before = saved()
    wait_for(lambda: saved() > before, "a new checkpoint")


def wait_for_log(cluster, job_id, text):
    wait_for(lambda: text in cluster.command("logs", job_id).stdout, text)


def test_a_save_folder_that_is_away_for_a_while_costs_nothing(cluster, tmp_path):
    cluster.start_worker("--slots", 2)
    save = tmp_path / "save"
    job = SPREAD | SAVING | {"lr-decay-style": "constant"}
    job_id = cluster.submit(job | {"save": save})
    wait_for_a_new_checkpoint(cluster, job_id)
    save.rename(tmp_path / "away")
    wait_for_log(cluster, job_id, "It is tried again for 30 s")
    assert not save.exists()
    (tmp_path / "away").rename(save)
    wait_for_a_new_checkpoint(cluster, job_id)
    cluster.call("cancel", job_id)
    events = cluster.watch(job_id, status=1)
    assert events.states == ["QUEUED", "RUNNING", "CANCELLED"]
    steps = [int(saved["iteration"]) for saved in events.of("checkpoint")]
    assert steps[:-1] == list(range(5, steps[-1], 5))
    assert inspect(save)["weights_digest"] == run(job | {"train-iters": steps[-1]}).digest


def test_a_restart_waits_for_storage_that_is_away(cluster, tmp_path):
    worker = cluster.start_worker()
    (mount := tmp_path / "mount").mkdir()
    job = SAVING | {"save": mount / "save", "data-path": shutil.copy(CORPUS, mount)}
    job_id = cluster.submit(job)
    wait_for_a_new_checkpoint(cluster, job_id)
    (first,) = worker.trainers()
    os.kill(first, signal.SIGSTOP)
    mount.rename(tmp_path / "away")
    os.kill(first, signal.SIGKILL)
    (second,) = wait_for(lambda: set(worker.trainers()) - {first}, "the next attempt")

    def sleeps():
        with open(f"/proc/{second}/wchan") as waits_in:
            return "nanosleep" in waits_in.read()

    wait_for(sleeps, "a pause before the next try")
    (tmp_path / "away").rename(mount)
    cluster.wait_for_step(job_id, attempt=2)


def test_saves_work_again_in_a_folder_that_is_made_anew_and_failed_ones_show(cluster, tmp_path):
    cluster.start_worker()
    save = tmp_path / "save"
    job = SAVING | {"save": save, "continue-on-save-failure": True, "storage-retry-seconds": 0}
    job_id = cluster.submit(job)

    def lose_the_folder(name):
        wait_for_a_new_checkpoint(cluster, job_id)
        save.rename(tmp_path / name)
        before = cluster.status(job_id)["failed_saves"]
        wait_for(lambda: cluster.status(job_id)["failed_saves"] > before + 1, "failed saves")

    lose_the_folder("first")
    assert "failed. The last: The checkpoint of step" in cluster.command("status", job_id).stdout
    save.mkdir()
    wait_for(lambda: saved_steps(save), "a checkpoint in the new folder")
    lose_the_folder("second")
    cluster.call("cancel", job_id)
    assert cluster.watch(job_id, status=1).reason.endswith("are gone from its folder.")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_all_of_runs_processes_saves_and_says_how_to_go_on(tmp_path, number):
    job = SPREAD | ENDLESS | {"save": tmp_path, "log-interval": 1}
    command = [BIN / "ballast", "run", *flags(job)]
    options = {"stderr": subprocess.PIPE, "text": True, "env": clean_environment()}
    with subprocess.Popen(command, **options) as process:
        assert any("iteration" in line for line in process.stderr)
        for pid in (process.pid, *descendants(process.pid)):
            os.kill(pid, number)
        log = process.stderr.read()
        assert process.wait(TIMEOUT) == 1
    (step,) = saved_steps(tmp_path)
    assert f"Its last checkpoint is of step {step}." in log
    assert log.endswith(f"To go on, run the same command again with --load '{tmp_path}'.\n")
    assert "restarts" not in log
    assert "Cannot reach" not in log


def test_a_jobs_name_reaches_no_table_log_or_metric_raw(cluster):
    cluster.start_worker()
    job_id = cluster.submit(DENSE | ENDLESS | {"name": "a\x1b[2Jb\u202ec", "user": "\u2066d"})
    cluster.wait_for_step(job_id)
    texts = [cluster.command("jobs").stdout, cluster.coordinator.log_path.read_text()]
    for text in (*texts, http_get(cluster.http, "/metrics").replace("\\\\", "\\")):
        assert r"a\x1b[2Jb\u202ec" in text
        assert not set(text) & {"\x1b", "\u202e", "\u2066"}
