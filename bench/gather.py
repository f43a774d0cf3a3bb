"""All-gather wait and step time with and without reset-bucket-group-order, on two links.

The slowed link joins two network namespaces that this script makes and removes. That needs root,
and iproute2's `ip` and `tc`.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator

from harness import BALLAST, Run, describe_cpu, run_job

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
HOSTS = ("198.51.100.1", "198.51.100.2")

Runner = Callable[..., Run]


@contextlib.contextmanager
def slowed_link(rate: str) -> Iterator[Runner]:
    """A coordinator and a worker in one namespace, and a worker in the other."""
    spaces = [f"ballast-{os.getpid()}-{index}" for index in range(2)]
    coordinator = f"{HOSTS[0]}:7460"

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    def inside(space: str, *words: object) -> list[str]:
        return ["ip", "netns", "exec", space, str(BALLAST), *map(str, words)]

    def call(*words: object) -> str:
        command = inside(spaces[0], *words, "--coordinator", coordinator)
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)

    def run(*job: object) -> Run:
        lines = call("watch", call("submit", *job).strip(), "--json").splitlines()
        return Run([json.loads(line) for line in lines])

    with contextlib.ExitStack() as stack:

        def serve(space: str, *words: object) -> None:
            command = inside(space, *words, "--insecure", "--log-level", "error", "--json")
            daemon = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(daemon.terminate)
            next(iter(daemon.stdout or []))  # It listens.

        for space in spaces:
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
        ip(f"-n {spaces[0]} link add wire type veth peer name wire netns {spaces[1]}")
        for space, host in zip(spaces, HOSTS, strict=True):
            ip(f"-n {space} address add {host}/30 dev wire")
            ip(f"-n {space} link set wire up")
            ip(f"-n {space} link set lo up")
            ip(f"netns exec {space} tc qdisc add dev wire root tbf rate {rate} burst 16k limit 4m")
        state = stack.enter_context(tempfile.TemporaryDirectory())
        serve(spaces[0], "coordinator", "--state-dir", state, "--listen", coordinator)
        for space, host in zip(spaces, HOSTS, strict=True):
            serve(
                space, "worker", "--coordinator", coordinator, "--advertise", host, "--root", state
            )
        yield run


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
    if os.geteuid() != 0:
        raise SystemExit("The slowed link needs root, to make network namespaces.")
    with slowed_link(options.rate) as run:
        compare(options.rate, run, options)


if __name__ == "__main__":
    main()
