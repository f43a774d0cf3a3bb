"""What migration and replicas gain in real jobs, and what migration costs when the load is even.

Migration changes no result, so the runs with and without it route every token alike, and their
steps can be compared one by one.
"""

import argparse
import statistics
from pathlib import Path

from harness import BENCH, Run, describe_cpu, run_job

FREQUENCY = 10
JOB = (
    "--world-size 2 --threads-per-rank 1 --num-layers 2 --hidden-size 128 --num-attention-heads 4"
    " --seq-length 128 --swiglu --normalization RMSNorm --position-embedding-type rope"
    " --disable-bias-linear --hidden-dropout 0 --attention-dropout 0 --num-experts 8"
    " --moe-ffn-hidden-size 1024 --expert-model-parallel-size 2 --micro-batch-size 8 --lr 1e-3"
    " --bf16 --use-distributed-optimizer --reuse-fp32-param"
)
# Random tokens through a router that does not learn.
EVEN = "--mock-data --vocab-size 4096 --lr 0 --moe-router-topk 4 --init-method-std 0.002"
PLACEMENT = f"--enable-expert-placement --expert-placement-freq {FREQUENCY}"


def fastest(runs: list[Run], kind: str, field: str) -> float:
    """Sums each event's least value over the runs: other work on a machine only adds time."""
    series = [[e[field] for e in run.of(kind) if int(e["iteration"]) >= FREQUENCY] for run in runs]
    return sum(float(min(values)) for values in zip(*series, strict=True))


def mean_imbalance(run: Run) -> float:
    return statistics.mean(float(step["expert_imbalance"]) for step in run.of("step")[FREQUENCY:])


def compare(name: str, job: list[object], rounds: int) -> None:
    still, moved = [], []
    for _ in range(rounds):
        still.append(run_job(*job))
        moved.append(run_job(*job, *PLACEMENT.split()))
    before, after = mean_imbalance(still[0]), mean_imbalance(moved[0])
    static = fastest(still, "step", "seconds")
    own_cost = fastest(moved, "placement", "seconds")
    gain = static - fastest(moved, "step", "seconds") - own_cost
    possible = fastest(still, "step", "expert_seconds") * (1 - after / before)
    experts = sum(plan["experts_moved"] for plan in moved[0].of("placement"))
    print(
        f"{name}: imbalance {before:.3f} -> {after:.3f}, {experts} experts moved in"
        f" {own_cost / static:.2%} of the time, steps {gain / static:+.1%} faster with that cost"
        + (f", {gain / possible:.0%} of the possible gain" if possible > 0.02 * static else "")
    )


def replicas(corpus: Path) -> None:
    job = [BENCH.parent / "examples/tiny-moe.yaml", "--data-path", corpus, "--train-iters", 200]
    job += ["--world-size", 4, "--expert-model-parallel-size", 4, "--micro-batch-size", 2]
    for spare in (0, 1):
        run = run_job(*job, "--expert-placement-spare-slots", spare)
        imbalances = [step["expert_imbalance"] for step in run.of("step")[50:]]
        bound = run.of("placement")[-1]["lower_bound"]
        print(
            f"4 ranks, {spare} spare: imbalance {statistics.mean(imbalances):.3f}, at most"
            f" {max(imbalances):.3f}; bound without replicas {bound:.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--corpus", type=Path, default=BENCH.parent / "examples/corpus.txt")
    options = parser.parse_args()

    print(describe_cpu())
    job: list[object] = [*JOB.split(), "--train-iters", options.steps]
    compare("skewed", [*job, "--data-path", options.corpus], options.rounds)
    compare("even", [*job, *EVEN.split()], options.rounds)
    replicas(options.corpus)


if __name__ == "__main__":
    main()
