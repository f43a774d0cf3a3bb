"""Times a training step of the reference job in Ballast and in PyTorch, in alternation."""

import argparse
import json
import os
import statistics
import subprocess
import sys

from harness import BENCH, REFERENCE_JOB, Json, ballast, cpu_has, describe_cpu, run_job

# Without these, PyTorch spends much of a step faulting in pages that malloc has just returned.
MALLOC_KEEPS_PAGES = {
    "MALLOC_TRIM_THRESHOLD_": str(8 << 30),
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_TOP_PAD_": str(256 << 20),
}


def time_pytorch(plan: Json, options: argparse.Namespace) -> Json:
    # Without bf16 instructions, PyTorch is many times faster in fp32.
    switches = {"--bf16": cpu_has("avx512_bf16"), "--compile": options.compile}
    command = [sys.executable, str(BENCH / "torch_step.py"), f"--threads={options.threads}"]
    output = subprocess.check_output(
        command + [switch for switch, wanted in switches.items() if wanted],
        input=json.dumps(plan["args"]),
        env=os.environ | MALLOC_KEEPS_PAGES,
        text=True,
    )
    result: Json = json.loads(output)
    if result["parameters"] != int(plan["parameters"]):
        raise SystemExit(f"The models differ: {result['parameters']}, {plan['parameters']}.")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="give the peer torch.compile")
    options = parser.parse_args()

    job = [REFERENCE_JOB, "--train-iters", options.steps, "--threads-per-rank", options.threads]
    plan = ballast("validate", *job)[0]["plan"]
    tokens = plan["args"]["global_batch_size"] * plan["args"]["seq_length"]
    print(f"{describe_cpu()}, {options.threads} threads")
    print("round  Ballast tokens/s  PyTorch tokens/s  speed ratio  peak memory ratio")
    ratios = []
    for number in range(1, options.rounds + 1):
        ours, theirs = run_job(*job), time_pytorch(plan, options)
        ratios.append(theirs["seconds"] / ours.median("seconds"))
        print(
            f"{number:5}  {tokens / ours.median('seconds'):16,.0f}"
            f"  {tokens / theirs['seconds']:16,.0f}  {ratios[-1]:11.2f}"
            f"  {ours.memory('peak_rss_bytes') / theirs['peak_rss_bytes']:17.2f}",
            flush=True,
        )
    print(f"Ballast is {statistics.median(ratios):.2f} times as fast. The goal is at least 1.")


if __name__ == "__main__":
    main()
