"""Jobs that save meet signals, deaths, stalls and bad storage."""

import functools
import os
import signal
import subprocess
import time

import pytest
from fault_injection import HeldFile, block_main_thread_until_killed, small_disk, staged_file
from harness import (
    BIN,
    DENSE,
    ENDLESS,
    SPREAD,
    TIMEOUT,
    Events,
    ballast,
    clean_environment,
    descendants,
    flags,
    inspect,
    is_running,
    phase_of,
    run,
    saved_steps,
    wait_for,
)

JOB = SPREAD | {"train-iters": 30, "enable-expert-placement": True, "expert-placement-freq": 4}
NO_RETRY = {"storage-retry-seconds": 0}
SHORT_RETRY = {"storage-retry-seconds": 0.5}


@functools.cache
def undisturbed():
    return run(JOB).digest


def held_at(cluster, save, iteration, changes=None):
    """Submits a job whose rank 1 waits in its save of that step. No worker may run yet."""
    job_id = cluster.submit(JOB | {"save": save, "save-interval": 10} | (changes or {}))
    return job_id, HeldFile(staged_file(save, job_id, iteration, rank=1))


def worker_of_rank_one(cluster):
    """Starts two workers for a job of two ranks that is queued."""
    workers = [cluster.start_worker() for _ in range(2)]
    return wait_for(lambda: [w for w in workers if "rank=1" in w.log_path.read_text()], "rank 1")[0]


def restart_reasons(events):
    return [job["reason"] for job in events.of("state")[1:] if job["state"].endswith("QUEUED")]


@pytest.mark.parametrize("background", [False, True])
def test_a_kill_in_the_second_save_leaves_the_first(cluster, tmp_path, background):
    save = tmp_path / "save"
    job_id, held = held_at(cluster, save, 20, {"keep-checkpoints": 1, "async-save": background})
    second = worker_of_rank_one(cluster)
    held.wait_until_wanted()
    assert saved_steps(save) == [10]
    os.kill(second.trainers()[0], signal.SIGKILL)
    events = cluster.watch(job_id)
    (reason,) = restart_reasons(events)
    assert "Rank 1 failed in the " in reason
    assert background or "checkpoint phase: Its trainer was killed by SIGKILL" in reason
    assert "restarts from its checkpoint of step 10" in reason
    assert "Resumed after step 10 " in events.log
    assert events.column("iteration")[-20:] == [str(step) for step in range(11, 31)]
    assert events.digest == undisturbed()
    assert {path.name for path in save.iterdir()} == {
        "iter_0000030",
        "latest_checkpointed_iteration.txt",
    }


def test_a_restart_restores_everything_whatever_the_first_load_left_out(cluster, tmp_path):
    run(JOB | {"save": tmp_path / "base", "train-iters": 5})
    tuning = {"load": tmp_path / "base", "finetune": True, "no-load-optim": True}
    job_id, held = held_at(cluster, tmp_path / "save", 20, tuning | {"no-save-optim": True})
    second = worker_of_rank_one(cluster)
    held.wait_until_wanted()
    os.kill(second.trainers()[0], signal.SIGKILL)
    assert cluster.watch(job_id).digest == run(JOB | tuning).digest != undisturbed()


def test_a_job_whose_checkpoints_vanish_does_not_start_again(cluster, tmp_path):
    job_id, held = held_at(cluster, tmp_path / "save", 20, SHORT_RETRY)
    second = worker_of_rank_one(cluster)
    held.wait_until_wanted()
    (tmp_path / "save").rename(tmp_path / "elsewhere")
    os.kill(second.trainers()[0], signal.SIGKILL)
    assert "should hold a checkpoint, and has none" in cluster.watch(job_id, status=1).reason


@pytest.mark.parametrize("phase", ["start-up", "backward", "evaluation"])
def test_sigterm_saves_one_step_and_spends_no_restart(cluster, tmp_path, phase):
    evaluating = {"eval-interval": 15, "eval-iters": 60}
    doomed, _ = cluster.start_worker(), cluster.start_worker()
    job_id = cluster.submit(JOB | evaluating | {"save": tmp_path / "save", "max-restarts": 0})
    (trainer,) = wait_for(doomed.trainers, "a trainer", pause=0.0005)
    wait_for(lambda: phase_of(trainer) == phase, phase, pause=0.0005)
    assert doomed.stop() == 0
    wait_for(lambda: cluster.status(job_id)["state"].endswith("QUEUED"), "the job to be queued")
    drained = cluster.status(job_id)
    assert "was stopped" in drained["reason"]
    assert saved_steps(tmp_path / "save") == [int(drained["iteration"])] * (
        drained["iteration"] != "0"
    )

    cluster.start_worker()
    events = cluster.watch(job_id)
    assert events.column("iteration") == [str(step) for step in range(1, 31)]
    assert [event["iteration"] for event in events.of("eval")] == ["15", "30"]
    assert events.digest == undisturbed()
    assert events.of("state")[-1]["restarts"] == 0


def test_a_drain_ends_at_its_time_out_or_at_ctrl_c(cluster, tmp_path):
    for index, timeout in enumerate((0.5, 600)):
        job_id, held = held_at(cluster, tmp_path / f"save-{index}", 10)
        worker = cluster.start_worker("--slots", 2, "--drain-timeout", timeout)
        held.wait_until_wanted()
        worker.process.send_signal(signal.SIGTERM)
        if timeout > 1:
            wait_for(lambda: cluster.call("workers")[0]["draining"], "the drain")
            worker.process.send_signal(signal.SIGINT)
        assert worker.process.wait(30) == 0
        assert "killed before it had saved" in cluster.status(job_id)["reason"]
        cluster.command("cancel", job_id)


def test_cancel_saves_and_resume_goes_on_exactly(cluster, tmp_path):
    job = DENSE | {"lr-decay-style": "constant", "save": tmp_path / "save"}
    cluster.start_worker()
    first = cluster.submit(job | ENDLESS)
    cluster.wait_for_step(first)
    assert "`ballast cancel` it first" in cluster.command("resume", first, status=2).stderr
    cluster.command("cancel", first)
    cancelled = cluster.watch(first, status=1)
    step = int(cancelled.column("iteration")[-1])
    assert f"Its last checkpoint is of step {step}." in cancelled.reason

    second = cluster.call("resume", first, "--train-iters", step + 5)[0]["job_id"]
    events = cluster.watch(second)
    assert len(events.of("step")) == 5
    assert events.digest == run(job | {"train-iters": step + 5, "save": tmp_path / "other"}).digest

    unsaved = cluster.submit(DENSE)
    cluster.watch(unsaved)
    assert "had no --save" in cluster.command("resume", unsaved, status=2).stderr


def test_resume_takes_up_a_fine_tuning_job_and_not_its_base(cluster, tmp_path):
    run(DENSE | {"save": tmp_path / "base"})
    job = DENSE | {"load": tmp_path / "base", "finetune": True, "no-load-optim": True}
    cluster.start_worker()
    first = cluster.submit(job | {"save": tmp_path / "tuned", "exit-interval": 4})
    cluster.watch(first)
    assert cluster.watch(cluster.call("resume", first)[0]["job_id"]).digest == run(job).digest


def test_ctrl_c_on_run_saves(tmp_path):
    command = [BIN / "ballast", "run", *flags(SPREAD | ENDLESS | {"save": tmp_path}), "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=clean_environment()
    ) as process:
        assert any('"step"' in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        events = Events(process.stdout.read())
    assert events.states == ["CANCELLED"]
    assert inspect(tmp_path)["iteration"] == events.of("state")[-1]["iteration"]


def test_a_run_that_is_preempted_with_all_its_processes_saves(tmp_path):
    command = [BIN / "ballast", "run", *flags(SPREAD | ENDLESS | {"save": tmp_path}), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as process:
        assert any(b'"step"' in line for line in process.stdout)
        everyone = [process.pid, *descendants(process.pid)]
        slow = next(pid for pid in everyone if phase_of(pid))
        os.kill(slow, signal.SIGSTOP)
        for pid in everyone:
            os.kill(pid, signal.SIGTERM)
        time.sleep(5)  # Longer than `run` waits for anything else.
        os.kill(slow, signal.SIGCONT)
        process.communicate()
    assert int(inspect(tmp_path)["iteration"]) > 0
    assert not any(map(is_running, everyone))


def test_a_restart_of_the_whole_cluster_spends_no_restart(bare_cluster, tmp_path):
    bare_cluster.start_coordinator("--worker-timeout", 3)
    worker = bare_cluster.start_worker()
    job_id = bare_cluster.submit(DENSE | ENDLESS | {"save": tmp_path / "save", "max-restarts": 0})
    bare_cluster.wait_for_step(job_id)
    assert (bare_cluster.coordinator.stop(), worker.stop()) == (0, 0)
    (saved,) = saved_steps(tmp_path / "save")
    bare_cluster.start_coordinator("--worker-timeout", 3)
    bare_cluster.start_worker()
    bare_cluster.wait_for_step(job_id, attempt=2)
    assert f"Resumed after step {saved} " in bare_cluster.command("logs", job_id).stdout


def test_resume_never_adopts_the_folder_that_a_job_was_refused(cluster, tmp_path):
    job = DENSE | {"save": tmp_path / "save"}
    run(job | {"exit-interval": 2})
    cluster.start_worker()
    refused = cluster.submit(job | {"keep-checkpoints": 1})
    cluster.watch(refused, status=1)
    again = cluster.watch(cluster.call("resume", refused)[0]["job_id"], status=1)
    assert "another run's checkpoints" in again.reason
    assert saved_steps(tmp_path / "save") == [2]


@pytest.mark.parametrize("how", ["thread", "process"])
def test_a_stalled_rank_is_named_with_its_phase(cluster, how):
    job_id = cluster.submit(SPREAD | ENDLESS | {"progress-timeout": 4})
    worker = worker_of_rank_one(cluster)
    cluster.wait_for_step(job_id)
    (trainer,) = worker.trainers()
    if how == "thread":
        # In the optimizer it waits for nobody, so it is plainly the one that is stuck.
        while True:
            os.kill(trainer, signal.SIGSTOP)
            time.sleep(0.01)
            if phase_of(trainer) in ("optimizer", "data"):
                break
            os.kill(trainer, signal.SIGCONT)
            time.sleep(0.002)
        block_main_thread_until_killed(trainer)
    else:
        os.kill(trainer, signal.SIGSTOP)
    cluster.wait_for_step(job_id, attempt=2)
    reason = cluster.status(job_id)["reason"]
    assert reason.startswith("Rank 1 failed in the ")
    assert " phase: It stalled, with no progress for 4 s (--progress-timeout)." in reason


def test_a_slow_save_is_no_stall(cluster, tmp_path):
    job_id, held = held_at(cluster, tmp_path / "save", 10, {"progress-timeout": 4})
    cluster.start_worker("--slots", 2)
    held.wait_until_wanted()
    time.sleep(11)  # Longer than the 7 s for which a rank may wait for its peers.
    held.release()
    events = cluster.watch(job_id)
    assert events.states == ["QUEUED", "RUNNING", "SUCCEEDED"]
    assert events.of("checkpoint")[0]["stall_seconds"] > 10


def test_a_rank_that_never_joins_ends_the_attempt_by_name(cluster, tmp_path):
    idler = tmp_path / "idler"
    idler.write_text("#!/bin/sh\nexec sleep 600\n")
    idler.chmod(0o755)
    cluster.start_worker()
    broken = cluster.start_worker("--trainer", idler)
    job_id = cluster.submit(SPREAD | {"progress-timeout": 1, "max-restarts": 0})
    reason = cluster.watch(job_id, status=1).reason
    rank = 1 if "rank=1" in broken.log_path.read_text() else 0
    assert reason.startswith(f"Rank {rank} failed in the start-up phase: It never joined")


def test_repeated_failures_back_off(cluster):
    cluster.start_worker("--trainer", "/bin/false")
    job_id = cluster.submit(DENSE | {"max-restarts": 99})
    wait_for(lambda: cluster.status(job_id)["restarts"] >= 4, "four restarts")
    wait_for(lambda: "Backs off for" in cluster.status(job_id)["reason"], "a back-off")


def test_a_replaced_attempt_can_publish_nothing(bare_cluster, tmp_path):
    save = tmp_path / "save"
    bare_cluster.start_coordinator("--worker-timeout", 3)
    job = DENSE | {"train-iters": 30, "save-interval": 10, "keep-checkpoints": 1}
    job_id = bare_cluster.submit(job | {"save": save})
    held = HeldFile(staged_file(save, job_id, 20, rank=0))
    cut_off = bare_cluster.start_worker()
    held.wait_until_wanted()
    (zombie,) = cut_off.trainers()
    cut_off.process.send_signal(signal.SIGSTOP)
    bare_cluster.start_worker()
    events = bare_cluster.watch(job_id)
    assert "was silent for 3 s" in restart_reasons(events)[0]
    after = {path: path.stat().st_mtime_ns for path in save.rglob("*")}

    assert is_running(zombie)
    held.release()
    wait_for(lambda: not is_running(zombie), "the old attempt to give up")
    assert {path: path.stat().st_mtime_ns for path in save.rglob("*")} == after
    assert inspect(save)["weights_digest"] == events.digest


def test_two_live_jobs_cannot_share_a_save_folder(cluster, tmp_path):
    cluster.start_worker()
    job_id = cluster.submit(DENSE | ENDLESS | {"save": tmp_path / "save"})
    again = flags(DENSE | {"save": f"{tmp_path}/./save/"})
    assert f"Job {job_id} saves in" in cluster.command("submit", *again, status=2).stderr
    cluster.wait_for_step(job_id)
    assert f"Job {job_id} is saving in" in ballast("run", *again, status=2).stderr
    cluster.command("cancel", job_id, "--force")
    assert saved_steps(tmp_path / "save") == []
    ballast("run", *again)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("goes_on", [False, True])
def test_one_ranks_failed_write_is_named_and_publishes_nothing(
    cluster, tmp_path, background, goes_on
):
    save = tmp_path / "save"
    job = JOB | {"save": save, "save-interval": 10, "async-save": background}
    job_id = cluster.submit(job | {"continue-on-save-failure": goes_on} | NO_RETRY)
    staged_file(save, job_id, 20, rank=1).mkdir()
    cluster.start_worker("--slots", 2)
    events = cluster.watch(job_id, status=0 if goes_on else 1)
    report = events.log if goes_on else events.reason
    assert "step 20 was not saved, because of rank 1: Cannot write" in report
    assert "Is a directory" in report
    assert saved_steps(save) == ([10, 30] if goes_on else [10])


def test_a_full_disk_fails_the_job_and_loses_only_the_steps_since_its_checkpoint(cluster, tmp_path):
    cluster.start_worker("--slots", 2)
    with small_disk(tmp_path / "disk", "2m") as resize:
        job_id = cluster.submit(
            JOB | {"save": tmp_path / "disk", "save-interval": 10} | SHORT_RETRY
        )
        assert "No space left on device" in cluster.watch(job_id, status=1).reason
        assert inspect(tmp_path / "disk")["iteration"] == "10"
        resize("20m")
        assert cluster.watch(cluster.call("resume", job_id)[0]["job_id"]).digest == undisturbed()


def test_a_full_disk_under_the_job_store_loses_no_job_and_no_event(bare_cluster, tmp_path):
    with small_disk(tmp_path / "state", "400k") as resize:
        bare_cluster.start_coordinator()
        accepted = []
        while True:
            try:
                accepted.append(bare_cluster.submit(DENSE))
            except AssertionError as refusal:
                message = str(refusal)
                break
        assert "disk is full" in message
        assert [job["job_id"] for job in bare_cluster.call("jobs")] == accepted
        bare_cluster.start_worker(wait=False)
        assert bare_cluster.coordinator.process.wait(TIMEOUT) == 1
        assert "disk is full" in bare_cluster.coordinator.log_path.read_text()

        resize("50m")
        bare_cluster.start_coordinator()
        assert len(accepted) > 0
        for job_id in accepted:
            assert bare_cluster.watch(job_id).column("iteration") == list("123456")
