"""The reference job's optimizer step, against the memory's bandwidth and PyTorch's fused AdamW."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from harness import REFERENCE_JOB, WARM_UP_STEPS, describe_cpu, run_job
from limits import memory_bandwidth

STEPS = 5
# It reads a gradient, two moments, a bf16 weight and its residual, and writes all but the first.
BYTES_PER_PARAMETER = (4 + 8 + 2 + 2) + (8 + 2 + 2)


def time_ballast(threads: int) -> tuple[float, int]:
    """The median update in a real job's profiler trace, and the job's parameters."""
    with tempfile.TemporaryDirectory() as folder:
        last = WARM_UP_STEPS + STEPS
        flags = f"--profile --profile-step-start {WARM_UP_STEPS} --profile-step-end {last}"
        flags += f" --train-iters {last} --threads-per-rank {threads} --device cpu"
        run = run_job(REFERENCE_JOB, *flags.split(), "--profile-save-path", folder)
        spans = json.loads(next(Path(folder).iterdir()).read_text())["traceEvents"]
    microseconds = statistics.median(span["dur"] for span in spans if span["name"] == "update")
    return microseconds / 1e6, int(run.of("summary")[0]["parameters"])


def time_pytorch(parameters: int, threads: int) -> float:
    """On one flat tensor, which suits it best, with the cast to the bf16 weights."""
    torch.set_num_threads(threads)
    masters = torch.randn(parameters)
    masters.grad = torch.randn(parameters)
    weights = masters.bfloat16()
    optimizer = torch.optim.AdamW([masters], fused=True)
    times = []
    for _ in range(WARM_UP_STEPS + STEPS):
        start = time.perf_counter()
        optimizer.step()
        weights.copy_(masters)
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    print(f"{describe_cpu()}, {options.threads} threads")
    print("Ballast ms   GB/s  bandwidth  share  PyTorch ms  ratio")
    shares, ratios = [], []
    for _ in range(options.rounds):
        ours, parameters = time_ballast(options.threads)
        theirs = time_pytorch(parameters, options.threads)
        bandwidth = memory_bandwidth(options.threads)
        rate = parameters * BYTES_PER_PARAMETER / ours
        shares.append(rate / bandwidth)
        ratios.append(theirs / ours)
        print(
            f"{ours * 1e3:10.1f} {rate / 1e9:6.1f} {bandwidth / 1e9:10.1f} {shares[-1]:6.0%}"
            f" {theirs * 1e3:11.1f} {ratios[-1]:6.2f}",
            flush=True,
        )
    print(
        f"It reaches {statistics.median(shares):.0%} of the bandwidth (goal 80%), and is"
        f" {statistics.median(ratios):.2f} times as fast as PyTorch's (goal above 1)."
    )


if __name__ == "__main__":
    main()
