"""All-gather wait and step time with and without reset-bucket-group-order, on two links."""

import argparse

from harness import Run, describe_cpu, run_job
from link import Runner, slowed_link

# A bucket for each matrix, as a large model has at Megatron's default bucket size.
JOB = (
    "--world-size 2 --threads-per-rank 1 --num-layers 8 --hidden-size 256 --num-attention-heads 4"
    " --seq-length 256 --micro-batch-size 4 --mock-data --lr 1e-4 --bf16 --disable-bias-linear"
    " --normalization RMSNorm --position-embedding-type rope --use-distributed-optimizer"
    " --overlap-grad-reduce --ddp-bucket-size 60000"
)
ORDERS = {
    "no overlap": "",
    "by definition": "--overlap-param-gather",
    "by use": "--overlap-param-gather --reset-bucket-group-order",
}


def compare(link: str, run: Runner, options: argparse.Namespace) -> None:
    pooled = {name: Run([]) for name in ORDERS}
    for _ in range(options.rounds):
        for name, flags in ORDERS.items():
            steps = run(*JOB.split(), *flags.split(), "--train-iters", options.steps).of("step")
            pooled[name].events += [{"step": step} for step in steps[1:]]  # The first gathers none.
    for name, steps_of in pooled.items():
        print(
            f"{link:10} {name:14} {steps_of.median('gathers_out_of_order'):12.0f}"
            f" {1000 * steps_of.median('gather_wait_seconds'):15.1f}"
            f" {1000 * steps_of.median('seconds'):8.0f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rate", default="300mbit", help="of the slowed link, as tc writes it")
    options = parser.parse_args()
    print(f"{describe_cpu()}\nlink       order          out of order  gather wait ms  step ms")
    compare("loopback", run_job, options)
    with slowed_link(options.rate) as link:
        compare(options.rate, link.run, options)


if __name__ == "__main__":
    main()
