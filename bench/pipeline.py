"""The pipeline's measured bubble beside the theoretical one, and each split's speed."""

import argparse

from harness import describe_cpu, run_job

# The vocabulary is small, so that the last stage has hardly more work than the first.
JOB = (
    "--mock-data --lr 1e-4 --threads-per-rank 1 --num-layers 8 --hidden-size 256"
    " --num-attention-heads 4 --seq-length 256 --micro-batch-size 1"
)
INTERLEAVED = "--num-layers-per-virtual-pipeline-stage"


def bubbles(job: list[object], stages: int) -> None:
    print("stages  chunks  micro-batches  theoretical  measured")
    job = [*job, "--world-size", stages, "--pipeline-model-parallel-size", stages]
    for chunks in (1, 2):
        for batches in (stages, 2 * stages, 4 * stages, 8 * stages):
            run = run_job(*job, INTERLEAVED, 8 // stages // chunks, "--global-batch-size", batches)
            ideal = (stages - 1) / (batches * chunks + stages - 1)
            measured = run.median("pipeline_bubble")
            print(f"{stages:6} {chunks:7} {batches:14} {ideal:12.1%} {measured:9.1%}", flush=True)


def speeds(job: list[object]) -> None:
    job = [*job, "--global-batch-size", 8]
    alone = run_job(*job, "--threads-per-rank", 2).median("seconds")
    print("two ranks of one thread, over one rank of two")
    for flags in (
        "--use-distributed-optimizer",
        "--tensor-model-parallel-size 2",
        "--tensor-model-parallel-size 2 --sequence-parallel",
        "--pipeline-model-parallel-size 2",
        f"--pipeline-model-parallel-size 2 {INTERLEAVED} 2",
    ):
        seconds = run_job(*job, "--world-size", 2, *flags.split()).median("seconds")
        print(f"{alone / seconds:5.2f}x  {flags}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, choices=(2, 4), default=2, help="one to a core")
    parser.add_argument("--steps", type=int, default=9)
    options = parser.parse_args()

    print(describe_cpu())
    job: list[object] = [*JOB.split(), "--train-iters", options.steps]
    bubbles(job, options.stages)
    speeds(job)


if __name__ == "__main__":
    main()
