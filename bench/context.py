"""What context parallelism saves of one long sample's activations, and what it costs in time."""

import argparse
import statistics

from harness import describe_cpu, run_job

JOB = (
    "--num-layers 2 --hidden-size 240 --swiglu --normalization RMSNorm --disable-bias-linear"
    " --position-embedding-type rope --attention-dropout 0 --bf16 --micro-batch-size 1 --mock-data"
    " --global-batch-size 1 --lr 1e-4 --threads-per-rank 1 --train-iters 4"
)
SPLITS = {"heads": 4, "queries": 3}


def measure(*flags: object) -> tuple[float, int]:
    run = run_job(*JOB.split(), *flags)
    seconds = statistics.median(step["seconds"] for step in run.of("step")[1:])
    return seconds, run.memory("activation_bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    options = parser.parse_args()
    print(describe_cpu())
    print("split by  ranks  activations  speed against one rank")
    for name, heads in SPLITS.items():
        job = ["--seq-length", options.tokens, "--num-attention-heads", heads]
        whole_seconds, whole_bytes = measure(*job)
        for ranks in (2, 4):
            seconds, held = measure(*job, "--world-size", ranks, "--context-parallel-size", ranks)
            print(f"{name:8} {ranks:6} {held / whole_bytes:12.1%} {whole_seconds / seconds:23.2f}")


if __name__ == "__main__":
    main()
