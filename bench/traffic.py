"""The bytes that expert parallelism sends over a slow link, and what a skewed router costs."""

import argparse
import statistics
from pathlib import Path

from harness import BALLAST, BENCH, Run, describe_cpu, run_job
from link import Link, Runner, slowed_link

JOB = [
    "--world-size",
    "2",
    "--expert-model-parallel-size",
    "2",
    "--threads-per-rank",
    "1",
    "--num-layers",
    "2",
    "--hidden-size",
    "512",
    "--num-attention-heads",
    "8",
    "--seq-length",
    "512",
    "--micro-batch-size",
    "2",
    "--num-experts",
    "64",
    "--moe-router-topk",
    "8",
    "--moe-ffn-hidden-size",
    "256",
    "--swiglu",
    "--bf16",
    "--disable-bias-linear",
    "--normalization",
    "RMSNorm",
    "--position-embedding-type",
    "rope",
    "--hidden-dropout",
    "0",
    "--attention-dropout",
    "0",
    "--use-distributed-optimizer",
]
SAMPLES = 4  # In one micro-batch of each rank.
# On real text and without a balancing loss, the router soon favours some experts.
SKEWED = ["--data-path", BENCH.parent / "examples/corpus.txt", "--lr", "1e-3"]
SETTLING_STEPS = 4
ROUTINGS = {
    "forced even": ["--fix-router"],
    "skewed": [],
    "skewed, one spare slot": ["--enable-expert-placement", "--expert-placement-spare-slots", "1"],
}


def expert_bytes(link: Link) -> int:
    """Those of one micro-batch on each rank. A second one adds no other traffic to a step."""
    sent = []
    for count in (1, 2):
        before = link.bytes_so_far()
        flags = f"--mock-data --lr 0 --train-iters 1 --global-batch-size {count * SAMPLES}"
        link.run(*JOB, *flags.split())
        sent.append(link.bytes_so_far() - before)
    return sent[1] - sent[0]


def compare_routings(where: str, run: Runner, options: argparse.Namespace) -> None:
    job = [*JOB, *SKEWED, "--train-iters", options.steps, "--global-batch-size", 2 * SAMPLES]
    runs: dict[str, list[Run]] = {name: [] for name in ROUTINGS}
    for _ in range(options.rounds):
        for name, flags in ROUTINGS.items():
            runs[name].append(run(*job, *flags))

    def mean(name: str, field: str) -> float:
        """Of each step's least value over the rounds: other work on a machine only adds time."""
        steps = zip(*(run.of("step")[SETTLING_STEPS:] for run in runs[name]), strict=True)
        return statistics.mean(min(float(step[field]) for step in same) for same in steps)

    for name in ROUTINGS:
        seconds = mean(name, "seconds")
        excess = seconds / mean("forced even", "seconds") - 1
        print(
            f"{where:10} {name:24} imbalance {mean(name, 'expert_imbalance'):.3f},"
            f" {1000 * seconds:5.0f} ms a step, {excess:+.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, help="another build's `ballast`, to compare bytes")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--rate", default="1gbit", help="of the slowed link, as tc writes it")
    options = parser.parse_args()

    print(describe_cpu())
    sent = {}
    for program in filter(None, (BALLAST, options.other)):
        with slowed_link(options.rate, program) as link:
            sent[program] = expert_bytes(link)
        print(f"{program}: {sent[program] / 1e6:.1f} MB of expert traffic", flush=True)
    if options.other:
        print(f"This build sends {1 - sent[BALLAST] / sent[options.other]:.1%} less.")
    compare_routings("loopback", run_job, options)
    with slowed_link(options.rate) as link:
        compare_routings(options.rate, link.run, options)


if __name__ == "__main__":
    main()
