"""How soon a job steps again after a fault, and how long a save holds it up."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BALLAST, BENCH, REFERENCE_JOB, Json, ballast, daemon, describe_cpu, run_job

SMALL_JOB = BENCH.parent / "examples/tiny-moe.yaml"
WORKER_TIMEOUT = 10


def trainers_of(worker: int) -> list[int]:
    tasks = Path(f"/proc/{worker}/task").glob("*/children")
    return [int(pid) for task in tasks for pid in task.read_text().split()]


def seconds_to_step_again(frozen_worker: bool) -> float:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        _, listening = stack.enter_context(
            daemon("coordinator", "--state-dir", folder, "--listen", "127.0.0.1:0")
        )
        address = ["--coordinator", listening["grpc"]]
        workers = [stack.enter_context(daemon("worker", *address))[0] for _ in range(3)]
        saving = ["--save", f"{folder}/save", "--save-interval", 10]
        job_id = ballast("submit", SMALL_JOB, *saving, *address)[0]["job_id"]
        watch = stack.enter_context(
            subprocess.Popen(
                [BALLAST, "watch", job_id, *address, "--json"],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        )
        stack.callback(watch.kill)
        events = map(json.loads, watch.stdout or [])

        next(event for event in events if event.get("step", {}).get("iteration") == "15")
        worker = next(worker for worker in workers if trainers_of(worker))
        start = time.monotonic()
        if frozen_worker:
            for pid in (worker, *trainers_of(worker)):
                os.kill(pid, signal.SIGSTOP)
        else:
            os.kill(trainers_of(worker)[0], signal.SIGKILL)
        next(event for event in events if event.get("state", {}).get("attempt") == 2)
        first = next(event["step"] for event in events if "step" in event)
        assert first["iteration"] == "11", first
        return time.monotonic() - start


def saves(background: bool) -> list[Json]:
    with tempfile.TemporaryDirectory(dir=BENCH.parent / "build") as folder:
        saving = ["--save", folder, "--save-interval", 2, "--keep-checkpoints", 1]
        run = run_job(REFERENCE_JOB, "--train-iters", 10, *saving, f"--async-save={background}")
        return run.of("checkpoint")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(describe_cpu())
    for name, frozen, goal in [
        ("killed trainer", False, 3),
        ("frozen worker", True, WORKER_TIMEOUT + 3),
    ]:
        times = [seconds_to_step_again(frozen) for _ in range(options.rounds)]
        print(f"{name}: a step after {min(times):.2f} to {max(times):.2f} s (goal: {goal} s)")
    stalls = {}
    for name, background in [("synchronous", False), ("asynchronous", True)]:
        events = saves(background)
        stalls[name] = statistics.median(event["stall_seconds"] for event in events)
        seconds = statistics.median(event["seconds"] for event in events)
        size = int(events[0]["bytes"]) / 1e6
        print(f"{name} save of {size:.0f} MB: {seconds:.3f} s, of which {stalls[name]:.3f} s stall")
    print(f"ratio of the stalls: {stalls['asynchronous'] / stalls['synchronous']:.3f} (goal: 0.2)")


if __name__ == "__main__":
    main()
