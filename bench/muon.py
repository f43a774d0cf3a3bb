"""Tunes AdamW's and Muon's learning rates on a text, and finds when Muon reaches AdamW's loss."""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Run, describe_cpu, run_job
from matplotlib import pyplot

JOB = (
    "--num-layers 4 --hidden-size 64 --num-attention-heads 2 --seq-length 64 --swiglu"
    " --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
    " --hidden-dropout 0 --attention-dropout 0 --micro-batch-size 32 --weight-decay 0.1"
    " --lr-warmup-fraction 0.1 --bf16 --reuse-fp32-param --make-vocab-size-divisible-by 16"
    " --threads-per-rank 1 --split 95,5 --eval-iters 20"
)
RULES = {"AdamW": "", "Muon": "--optimizer muon --muon-extra-scale-factor 0.2"}
FIRST_RATES = (2e-3, 4e-3, 8e-3)
EVALUATIONS = 10
SHARE = 0.75  # Muon's schedule is also run in this share of the steps.


def final_loss(runs: list[Run]) -> float:
    return statistics.fmean(run.of("eval")[-1]["lm_loss"] for run in runs)


class Trainer:
    def __init__(self, options: argparse.Namespace, pool: ThreadPoolExecutor) -> None:
        self.options, self.pool = options, pool

    def train(self, rule: str, rate: float, steps: int) -> list[Run]:
        """With each seed."""
        job = [*JOB.split(), *RULES[rule].split(), "--data-path", self.options.text, "--lr", rate]
        job += ["--train-iters", steps, "--eval-interval", self.options.steps // EVALUATIONS]
        seeds = range(1, self.options.seeds + 1)
        runs = list(self.pool.map(lambda seed: run_job(*job, "--seed", seed), seeds))
        each = " ".join(f"{final_loss([run]):.4f}" for run in runs)
        print(f"{rule:6} {steps:6} {rate:8g} {final_loss(runs):10.4f}  {each}", flush=True)
        return runs

    def tune(self, rule: str, steps: int) -> tuple[float, list[Run]]:
        """Doubles or halves the rate until the best one has a worse one on either side."""
        tried = {rate: self.train(rule, rate, steps) for rate in FIRST_RATES}
        while True:
            best = min(tried, key=lambda rate: final_loss(tried[rate]))
            if min(tried) < best < max(tried):
                return best, tried[best]
            rate = best * 2 if best == max(tried) else best / 2
            tried[rate] = self.train(rule, rate, steps)


def curve(runs: list[Run]) -> tuple[list[int], list[float]]:
    points = list(zip(*(run.of("eval") for run in runs), strict=True))
    steps = [int(point[0]["iteration"]) for point in points]
    return steps, [statistics.mean(each["lm_loss"] for each in point) for point in points]


def plot(results: dict[str, list[Run]], goal: float, path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(6.4, 3.6), layout="constrained")
    for name, runs in results.items():
        axes.plot(*curve(runs), label=name)
    axes.axhline(goal, color="grey", linestyle=":")
    axes.set(xlabel="step", ylabel="validation loss, mean of the seeds")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as tinyshakespeare")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()
    print(f"{describe_cpu()}\nrule    steps     rate  mean loss  each seed")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        trainer = Trainer(options, pool)
        adamw_rate, adamw = trainer.tune("AdamW", options.steps)
        muon_rate, muon = trainer.tune("Muon", options.steps)
        short = trainer.train("Muon", muon_rate, int(options.steps * SHARE))
    goal = final_loss(adamw)
    reached = next((step for step, loss in zip(*curve(muon), strict=True) if loss <= goal), None)
    print(f"On AdamW's schedule, Muon is first at or below {goal:.4f} after step {reached}.")
    print(f"On one of {SHARE:.0%} of the steps, it ends at {final_loss(short):.4f}.")
    cost = [statistics.median(run.median("seconds") for run in runs) for runs in (muon, adamw)]
    print(f"A step takes {cost[0] / cost[1]:.2f} times AdamW's.")
    if options.plot:
        results = {f"AdamW, rate {adamw_rate:g}": adamw, f"Muon, rate {muon_rate:g}": muon}
        plot(results | {f"Muon, in {SHARE:.0%} of the steps": short}, goal, options.plot)


if __name__ == "__main__":
    main()
