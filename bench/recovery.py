"""How soon a job steps after a fault or a preemption, and how long a save holds it up."""

import argparse
import os
import signal
import statistics
import tempfile
import time

from harness import BENCH, REFERENCE_JOB, SMALL_JOB, Json, describe_cpu, run_job
from service import ENDLESS, Service, trainers_of

WORKER_TIMEOUT = 10


def seconds_to_step_again(frozen_worker: bool) -> float:
    with Service(workers=3) as service:
        events = service.events(service.submit(SMALL_JOB, "--save-interval", 10))
        next(event for event in events if event.get("step", {}).get("iteration") == "15")
        worker = next(worker for worker in service.workers if trainers_of(worker))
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


def seconds_to_preempt() -> tuple[float, float]:
    """From an urgent job's submission to its first step, and the victim's step and save."""
    with Service(workers=2, settings=("--min-run-time", 0)) as service:
        victim = service.events(service.submit(REFERENCE_JOB, "--world-size", 2, *ENDLESS))
        step = next(event for event in victim if event.get("step", {}).get("iteration") == "3")
        start = time.monotonic()
        urgent = service.events(service.submit(SMALL_JOB, "--priority", 1))
        next(event for event in urgent if "step" in event)
        seconds = time.monotonic() - start
        save = next(event["checkpoint"] for event in victim if "checkpoint" in event)
        return seconds, step["step"]["seconds"] + save["seconds"]


def saves(background: bool) -> list[Json]:
    with tempfile.TemporaryDirectory(dir=BENCH.parent / "build") as folder:
        # A save that came before the last one had ended would stall until then.
        saving = ["--save", folder, "--save-interval", 8, "--keep-checkpoints", 1]
        run = run_job(REFERENCE_JOB, "--train-iters", 24, *saving, f"--async-save={background}")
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
    for seconds, victim in (seconds_to_preempt() for _ in range(options.rounds)):
        print(
            f"preemption: a step after {seconds:.2f} s, {seconds - victim:.2f} s more than the"
            " victim's step and save (goal: 3 s)"
        )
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
