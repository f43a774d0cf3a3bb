"""All-gather wait and step time with and without reset-bucket-group-order, on a slow link."""

import argparse
import statistics

from harness import Run, describe_cpu, run_job
from link import Runner, slowed_link

MODEL = (
    "--world-size 2 --threads-per-rank 1 --num-layers 8 --hidden-size 256 --num-attention-heads 4"
    " --seq-length 256 --mock-data --lr 1e-4 --bf16 --disable-bias-linear"
    " --normalization RMSNorm --position-embedding-type rope"
)
# A bucket for each matrix, as a large model has at Megatron's default bucket size.
BY_MATRIX = "--ddp-bucket-size 60000"
ZERO_1 = f"--micro-batch-size 4 --use-distributed-optimizer --overlap-grad-reduce {BY_MATRIX}"
# The larger micro-batch has enough compute to cover two all-gathers and a reduction of each layer.
ZERO_3 = "--micro-batch-size 16 --use-megatron-fsdp"
RECOMPUTE = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
JOBS = {
    "ZeRO-1": f"{ZERO_1} --overlap-param-gather",
    "ZeRO-3": ZERO_3,
    "ZeRO-3, by matrix": f"{ZERO_3} {BY_MATRIX}",
    "ZeRO-3, by matrix, recompute": f"{ZERO_3} {BY_MATRIX} {RECOMPUTE}",
}
ORDERS = {"definition": "", "use": "--reset-bucket-group-order"}


def report(title: str, runs: list[Run]) -> None:
    def median(field: str) -> float:
        return statistics.median(run.median(field) for run in runs)

    took, waited = median("gather_seconds"), median("gather_wait_seconds")
    print(
        f"{title:54} {median('gathers_out_of_order'):12.0f} {1000 * took:10.0f}"
        f" {1000 * waited:8.0f} {max(0, 1 - waited / took):7.0%} {1000 * median('seconds'):8.0f}",
        flush=True,
    )


def compare(link: str, run: Runner, options: argparse.Namespace) -> None:
    for name, flags in JOBS.items():
        if options.jobs not in name:
            continue
        job = [*MODEL.split(), *flags.split(), "--train-iters", options.steps]
        rounds = [
            {order: run(*job, *extra.split()) for order, extra in ORDERS.items()}
            for _ in range(options.rounds)
        ]
        for order in ORDERS:
            report(f"{link:9} {name:30} by {order}", [each[order] for each in rounds])
        gains = [
            1 - each["use"].median("seconds") / each["definition"].median("seconds")
            for each in rounds
        ]
        print(
            f"{'':10}the learnt order saves {statistics.median(gains):.1%} of a step"
            f" ({min(gains):.1%} to {max(gains):.1%} over the rounds)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rate", default="300mbit", help="of the slowed link, as tc writes it")
    parser.add_argument("--jobs", default="", help="run only those whose names hold this")
    parser.add_argument("--loopback", action="store_true", help="leave the link as it is")
    options = parser.parse_args()
    print(f"{describe_cpu()}\n{'':54} out of order gathers ms  wait ms  hidden  step ms")
    if options.loopback:
        compare("loopback", run_job, options)
        return
    with slowed_link(options.rate) as link:
        compare(options.rate, link.run, options)


if __name__ == "__main__":
    main()
