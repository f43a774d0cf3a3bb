"""How a step's time follows the ranks, the layers and the batch, and when the first one ends."""

import argparse
import json
import statistics
import subprocess
import time

from harness import BALLAST, BENCH, REFERENCE_JOB, describe_cpu, run_job

TWO_RANKS = (
    "--world-size 2 --threads-per-rank 1 --expert-model-parallel-size 2 --micro-batch-size 2"
)
# With a small vocabulary nearly all the work is in the layers, so none hides their growth.
SMALL = "--num-layers 2 --vocab-size 127 --micro-batch-size 1 --global-batch-size 1"


def seconds(flags: str, steps: int) -> float:
    job = [REFERENCE_JOB, "--device", "cpu", "--train-iters", steps, *flags.split()]
    return run_job(*job).median("seconds")


def first_step() -> float:
    """From the start of `ballast run` until it prints the example job's first step."""
    start = time.perf_counter()
    job = BENCH.parent / "examples/tiny-moe.yaml"
    command = [str(BALLAST), "run", str(job), "--train-iters", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        ends = [time.perf_counter() for line in process.stdout or [] if "step" in json.loads(line)]
    return ends[0] - start


def report(name: str, values: list[float], goal: str) -> None:
    spread = f"{min(values):.2f} to {max(values):.2f}"
    print(f"{name}: {statistics.median(values):.2f} ({spread}; goal {goal})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=7)
    options = parser.parse_args()
    rounds = range(options.rounds)

    def ratios(flags: str, base: str) -> list[float]:
        return [seconds(flags, options.steps) / seconds(base, options.steps) for _ in rounds]

    print(describe_cpu())
    report("speed of two one-thread ranks with EP 2", ratios("", TWO_RANKS), "0.85 or more")
    for name, flags in {
        "layers": "--num-layers 20",
        "micro-batches": "--global-batch-size 10",
        "micro-batch size": "--global-batch-size 10 --micro-batch-size 10",
    }.items():
        report(f"time for ten times the {name}", ratios(f"{SMALL} {flags}", SMALL), "11 or less")
    report("seconds to the first step", [first_step() for _ in rounds], "2 or less")


if __name__ == "__main__":
    main()
