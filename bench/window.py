"""The time that a layer's attention takes with a window, against full attention in the same job."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import describe_cpu, run_job

# The first layer has the window, and the second does not.
JOB = (
    "--num-layers 2 --window-attn-skip-freq 2 --hidden-size 256 --num-attention-heads 4 --bf16"
    " --position-embedding-type rope --attention-dropout 0 --micro-batch-size 1 --mock-data"
    " --lr 1e-4 --threads-per-rank 1 --train-iters 6 --profile --profile-step-start 1"
    " --profile-step-end 6"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--window", type=int, default=512)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes = ["--seq-length", options.tokens, "--window-size", f"{options.window - 1},0"]
        run_job(*JOB.split(), *sizes, "--profile-save-path", folder)
        (trace,) = Path(folder).glob("*.trace.json")
        spans = json.loads(trace.read_text())["traceEvents"]
    spans = sorted((s for s in spans if s["name"].startswith("attention")), key=lambda s: s["ts"])
    # A step has the two layers' forward passes, and then their backward passes in reverse.
    steps = [[span["dur"] / 1000 for span in spans[i : i + 4]] for i in range(0, len(spans), 4)]
    windowed = [step[0] + step[3] for step in steps]
    full = [step[1] + step[2] for step in steps]
    shares = [own / other for own, other in zip(windowed, full, strict=True)]
    print(describe_cpu())
    print(
        f"Both passes take {statistics.median(windowed):.0f} ms with the window, and"
        f" {statistics.median(full):.0f} ms without: {statistics.median(shares):.1%}"
        f" ({min(shares):.1%} to {max(shares):.1%} over {len(steps)} steps)."
    )


if __name__ == "__main__":
    main()
