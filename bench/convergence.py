"""Trains with each lossy option and without, on a text, and compares the validation losses."""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import run_job
from matplotlib import pyplot

JOB = (
    "--num-layers 2 --hidden-size 64 --num-attention-heads 2 --seq-length 64 --swiglu"
    " --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
    " --hidden-dropout 0 --attention-dropout 0 --num-experts 4 --moe-aux-loss-coeff 0.01"
    " --micro-batch-size 8 --global-batch-size 16 --lr 3e-3 --lr-warmup-iters 50 --bf16"
    " --reuse-fp32-param --make-vocab-size-divisible-by 16 --threads-per-rank 1"
    " --split 95,5 --eval-iters 25"
)
VARIANTS = {
    "plain": "",
    "quant-states fp8": "--quant-states fp8",
    "exp-avg-dtype bf16": "--exp-avg-dtype bf16",
    "exp-avg-sq-dtype bf16": "--exp-avg-sq-dtype bf16",
    "grad-reduce-in-bf16": "--grad-reduce-in-bf16",
    "fp8 and bf16 gradients": "--quant-states fp8 --grad-reduce-in-bf16",
}
EVALUATIONS = 10


def plot(steps: list[int], curves: dict[str, list[float]], path: Path) -> None:
    figure, (losses, gaps) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for name, curve in curves.items():
        losses.plot(steps, curve, label=name)
        pairs = zip(curve, curves["plain"], strict=True)
        gaps.plot(steps, [100 * (loss / plain - 1) for loss, plain in pairs])
    gaps.axhline(1, color="grey", linestyle=":")
    losses.set(xlabel="step", ylabel="validation loss, mean of the seeds")
    gaps.set(xlabel="step", ylabel="above the plain run, %")
    losses.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as tinyshakespeare")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()
    interval = options.steps // EVALUATIONS
    job = [*JOB.split(), "--data-path", options.text, "--eval-interval", interval]
    job += ["--train-iters", interval * EVALUATIONS]

    def curve_of(flags: str, seed: int) -> list[float]:
        return [e["lm_loss"] for e in run_job(*job, *flags.split(), "--seed", seed).of("eval")]

    seeds = range(1, options.seeds + 1)
    curves: dict[str, list[float]] = {}
    print("variant                  mean loss  above plain  each seed")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {n: [pool.submit(curve_of, f, seed) for seed in seeds] for n, f in VARIANTS.items()}
        for name, futures in runs.items():
            by_seed = [future.result() for future in futures]
            curves[name] = [statistics.mean(losses) for losses in zip(*by_seed, strict=True)]
            gap = curves[name][-1] / curves["plain"][-1] - 1
            finals = " ".join(f"{curve[-1]:.4f}" for curve in by_seed)
            print(f"{name:24} {curves[name][-1]:9.4f} {gap:+12.2%}  {finals}", flush=True)
    if options.plot:
        plot([interval * (i + 1) for i in range(EVALUATIONS)], curves, options.plot)


if __name__ == "__main__":
    main()
