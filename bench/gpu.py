"""Four of Qwen3-30B-A3B's layers on one GPU, in Ballast and in the fastest PyTorch setting."""

import argparse
import collections
import json
import tempfile
from pathlib import Path

from harness import REFERENCE_JOB, WARM_UP_STEPS, Run, ballast, run_job
from peer import fastest_peer
from qwen3 import Qwen3

# Each is the reference job with these flags. A step on the GPU is 8 micro-batches of 8,192 tokens.
# The CPU's shape only shows that the benchmark runs.
SHAPES = {
    "cuda": "--hidden-size 2048 --num-attention-heads 32 --num-query-groups 4 --kv-channels 128"
    " --num-experts 128 --moe-router-topk 8 --moe-ffn-hidden-size 768 --vocab-size 151936"
    " --seq-length 4096 --micro-batch-size 2 --global-batch-size 16 --threads-per-rank 8",
    "cpu": "--num-layers 2 --hidden-size 64 --moe-ffn-hidden-size 32 --vocab-size 512"
    " --seq-length 64 --micro-batch-size 2 --global-batch-size 4",
}
STEPS = WARM_UP_STEPS + 4


def print_speed(name: str, tokens: int, seconds: float, flops: float) -> None:
    rates = f"{tokens / seconds:10,.0f} tokens/s {flops / seconds / 1e12:8.3g} TFLOP/s"
    print(f"{name:32}{rates}", flush=True)


def print_run(name: str, run: Run) -> None:
    seconds = run.median("seconds")
    flops = run.median("tflops_per_rank") * 1e12 * seconds
    print_speed(name, int(run.median("tokens")), seconds, flops)


def print_spans(folder: Path) -> None:
    """Spans nest, so their times do not add up."""
    (trace,) = folder.glob("*.trace.json")
    totals: collections.Counter[str] = collections.Counter()
    for span in json.loads(trace.read_text())["traceEvents"]:
        if span["ph"] == "X":
            totals[" ".join([span["name"], *map(str, span["args"].values())])] += span["dur"]
    for name, microseconds in totals.most_common(40):
        print(f"  {microseconds / 1000:9.1f} ms  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SHAPES, default="cuda")
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    job = [REFERENCE_JOB, "--device", options.device, *SHAPES[options.device].split()]
    job += ["--train-iters", STEPS]
    plan = ballast("validate", *job)[0]["plan"]
    model = Qwen3.of_plan(plan["args"])
    with tempfile.TemporaryDirectory() as folder:
        profile = f"--profile --profile-step-start {STEPS - 1} --profile-step-end {STEPS}"
        run = run_job(*job, *profile.split(), "--profile-save-path", folder)
        print_run("Ballast", run)
        print_spans(Path(folder))
    if options.device == "cuda":
        peak, estimate = run.memory("peak_gpu_bytes"), int(plan["gpu_memory"]["peak_bytes"])
        print(f"The allocator's peak is {peak / 1e9:.1f} GB, the estimate {estimate / 1e9:.1f} GB.")
    # With four layers, the output layer is half of the work.
    print_run("Ballast, with a tiny vocabulary", run_job(*job, "--vocab-size", 256))
    if not options.peer:
        return

    eager = ["--threads=2", f"--device={options.device}", "--bf16", "--grouped-experts"]
    settings = [eager, [*eager, "--compile"]] if options.device == "cuda" else [eager]
    peer, seconds = fastest_peer(model, settings, one_at_a_time=True)
    print_speed(f"PyTorch, {peer.setting}", model.tokens, seconds, model.flops)
    print(f"Ballast is {seconds / run.median('seconds'):.2f} times as fast.")


if __name__ == "__main__":
    main()
