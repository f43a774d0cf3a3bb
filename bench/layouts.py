"""How soon `ballast plan` answers, and how its first choice compares with the fastest layout."""

import argparse
import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness import REFERENCE_JOB, SMALL_JOB, WARM_UP_STEPS, Json, ballast, describe_cpu, run_job

DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "vocab_size": 129280,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "n_routed_experts": 256,
    "moe_intermediate_size": 2048,
    "num_experts_per_tok": 8,
    "num_nextn_predict_layers": 0,
}
CORPUS = SMALL_JOB.parent / "corpus.txt"
DENSE = (
    "--num-layers 6 --hidden-size 384 --num-attention-heads 6 --seq-length 512"
    " --global-batch-size 4 --lr 1e-4"
)
JOBS: dict[str, list[object]] = {
    # Expert placement would leave only the layouts with EP 2.
    "example": [SMALL_JOB, "--unset", "enable-expert-placement", "--global-batch-size", 16],
    "reference": [REFERENCE_JOB, "--global-batch-size", 4],
    # The layout that would be fastest does not fit.
    "dense": [*DENSE.split(), "--memory-per-rank", "400MiB", "--data-path", CORPUS],
}
TWO_RANKS = ["--world-size", 2, "--threads-per-rank", 1, "--device", "cpu"]
EVERY_LAYOUT = ["--top", 10000, "--variants", 10000]
OVERLAP = ["--overlap-grad-reduce", "--overlap-param-gather", "--ddp-bucket-size", "1000000"]
FINAL_SECONDS = 2  # A finalist's run is at least this long, so that it outlasts short disturbances.


@dataclass
class Layout:
    name: str
    flags: list[str]
    estimate: float
    screenings: list[float] = field(default_factory=list)  # Each run's median step.
    finals: list[float] = field(default_factory=list)

    @property
    def screened(self) -> float:
        """Other work on the machine only ever adds time."""
        return min(self.screenings)

    def step_seconds(self, job: list[object], steps: int) -> float:
        return run_job(*job, *self.flags, "--train-iters", WARM_UP_STEPS + steps).median("seconds")


def name_of(line: Json) -> str:
    words = line["flags"]
    stages = words[words.index("--num-layer-list") + 1] if "--num-layer-list" in words else ""
    return (
        f"TP {line['tensor_parallel']}{'+SP' * line['sequence_parallel']}"
        f" PP {line['pipeline_parallel']}x{line['virtual_stages']}{f' ({stages})' * bool(stages)}"
        f" EP {line['expert_parallel']} MBS {line['micro_batch_size']} ZeRO {line['zero_stage']}"
        f" recompute {line['recomputed_layers']}+{line['recomputed_activations']}"
    )


def layouts_of(job: list[object]) -> list[Layout]:
    """All that fit, in the order of `plan`, and an overlap that it omits on one machine."""
    lines = ballast("plan", *job, *EVERY_LAYOUT)
    layouts = [Layout(name_of(line), line["flags"], line["step_seconds"]) for line in lines]
    for line in [line for line in lines if line["zero_stage"] == 1][:1]:
        layouts.append(Layout(f"{name_of(line)}, overlapped", line["flags"] + OVERLAP, math.nan))
    return layouts


def compare(name: str, options: argparse.Namespace) -> None:
    job = [*JOBS[name], *TWO_RANKS]
    layouts = layouts_of(job)
    first = layouts[0]
    for _ in range(options.screenings):
        for layout in layouts:
            layout.screenings.append(layout.step_seconds(job, options.steps))
    # The finalists are timed afresh, since a lucky screening is what chose some of them.
    rivals = sorted(layouts[1:], key=lambda layout: layout.screened)[: options.finalists]
    steps = max(options.steps, math.ceil(FINAL_SECONDS / first.screened))
    for _ in range(options.rounds):
        for layout in (first, *rivals):
            layout.finals.append(layout.step_seconds(job, steps))
    report(name, layouts)


def report(name: str, layouts: list[Layout]) -> None:
    print(f"\n{name}\nestimate, ms  screened, ms  final, ms  layout")
    for one in layouts:
        final = f"{1000 * statistics.median(one.finals):.0f}" if one.finals else ""
        print(f"{1000 * one.estimate:12.0f} {1000 * one.screened:13.0f} {final:>10}  {one.name}")
    first, finalists = layouts[0], [one for one in layouts if one.finals]
    fastest = min(finalists, key=lambda one: statistics.median(one.finals))
    ratio = statistics.median(first.finals) / statistics.median(fastest.finals)
    rounds = [own / other for own, other in zip(first.finals, fastest.finals, strict=True)]
    errors = [one.estimate / one.screened for one in layouts if not math.isnan(one.estimate)]
    print(
        f"The first choice takes {ratio:.3f} times as long as the fastest of {len(layouts)}"
        f" ({min(rounds):.2f} to {max(rounds):.2f} over the rounds), {fastest.name}."
        f" Estimate over measurement: median {statistics.median(errors):.2f},"
        f" from {min(errors):.2f} to {max(errors):.2f}.",
        flush=True,
    )


def time_deepseek(rounds: int) -> None:
    print("DeepSeek-V3 on 2,048 ranks\ndevice  memory  median, s  slowest, s  listed and valid")
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(DEEPSEEK_V3))
        for device, memory in (("cuda", "80GiB"), ("cuda", "16GiB"), ("cpu", "4TiB")):
            job = [folder, "--world-size", 2048, "--device", device, "--memory-per-rank", memory]
            seconds, lines = [], []
            for _ in range(rounds):
                start = time.monotonic()
                lines = ballast("plan", *job)
                seconds.append(time.monotonic() - start)
            valid = sum(ballast("validate", *job, *line["flags"])[0]["valid"] for line in lines)
            print(
                f"{device:6} {memory:>7} {statistics.median(seconds):10.2f} {max(seconds):11.2f}"
                f"  {len(lines)} and {valid}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--steps", type=int, default=3, help="measured in each run")
    parser.add_argument("--screenings", type=int, default=1, help="runs of every layout")
    parser.add_argument("--finalists", type=int, default=5, help="rivals of the first choice")
    parser.add_argument("--rounds", type=int, default=5, help="further runs of those, in turn")
    options = parser.parse_args()

    print(describe_cpu())
    time_deepseek(options.rounds)
    for name in options.jobs:
        compare(name, options)


if __name__ == "__main__":
    main()
