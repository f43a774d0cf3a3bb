"""Times training steps in Ballast and in the fastest PyTorch setting, in alternation."""

import argparse
import re
import statistics
import tempfile
from pathlib import Path

from harness import REFERENCE_JOB, WARM_UP_STEPS, ballast, cpu_has, describe_cpu, run_job
from limits import gemm_flops
from peer import fastest_peer
from qwen3 import Qwen3

# Each is the reference job with these flags.
SHAPES = {
    "reference": "",
    "dense": "--ffn-hidden-size 1536",
    "small-experts": "--num-experts 64 --moe-ffn-hidden-size 128 --moe-router-topk 8",
    "long-sequence": "--seq-length 4096 --max-position-embeddings 4096"
    " --micro-batch-size 1 --global-batch-size 1",
    "large-vocabulary": "--vocab-size 150000 --micro-batch-size 2 --global-batch-size 2",
    "smollm2": "--num-layers 30 --hidden-size 576 --num-attention-heads 9 --num-query-groups 3"
    " --ffn-hidden-size 1536 --vocab-size 49152 --qk-layernorm=false"
    " --untie-embeddings-and-output-weights=false --micro-batch-size 2 --global-batch-size 2",
}
LOSSY = ("--quant-states", "fp8", "--grad-reduce-in-bf16")
HAS_BF16 = cpu_has("avx512_bf16")


def job_of(shape: str, options: argparse.Namespace, folder: Path) -> list[object]:
    text = REFERENCE_JOB.read_text()
    if shape in ("dense", "smollm2"):
        text = re.sub(r"^  (num-experts|moe-).*\n", "", text, flags=re.MULTILINE)
    (folder / "job.yaml").write_text(text)
    flags = f"--train-iters {WARM_UP_STEPS + options.steps} --threads-per-rank {options.threads}"
    return [folder / "job.yaml", "--device", "cpu", *f"{flags} {SHAPES[shape]}".split()]


def settings_of(options: argparse.Namespace) -> list[list[str]]:
    # Without bf16 instructions, a step in bf16 takes PyTorch minutes.
    precisions = [["--bf16"], []] if HAS_BF16 else [[]]
    modes = [[], ["--compile"]] if options.compile else [[]]
    return [[f"--threads={options.threads}", *p, *m] for p in precisions for m in modes]


def compare(shape: str, job: list[object], options: argparse.Namespace) -> None:
    plan = ballast("validate", *job)[0]["plan"]
    model = Qwen3.of_plan(plan["args"])
    peer, _ = fastest_peer(model, settings_of(options))
    try:
        if peer.last["parameters"] != int(plan["parameters"]):
            raise SystemExit(f"The models differ: {peer.last['parameters']}, {plan['parameters']}.")
        runs, theirs, rates = [], [], []
        for _ in range(options.rounds):
            runs.append(run_job(*job))
            theirs.append(peer.seconds(options.steps))
            rates.append(gemm_flops(options.threads, HAS_BF16))
    finally:
        peer.close()
    ours = [run.median("seconds") for run in runs]
    ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
    peaks = runs[-1].memory("peak_rss_bytes"), peer.last["peak_rss_bytes"]

    print(f"{shape}: the GEMM rate is {max(rates) / 1e9:.0f} GFLOP/s")
    names = "Ballast", f"PyTorch, {peer.setting}"
    for name, times, peak in zip(names, (ours, theirs), peaks, strict=True):
        seconds = statistics.median(times)
        print(
            f"  {name:24}{model.tokens / seconds:8,.0f} tokens/s"
            f"{model.flops / seconds / max(rates):6.0%} of that rate{peak / 1e6:8,.0f} MB"
        )
    speed_goal = 1 if shape != "reference" else 2 if HAS_BF16 else 1.25
    print(
        f"  speed {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f},"
        f" goal {speed_goal}), memory {peaks[0] / peaks[1]:.0%}",
        flush=True,
    )
    if options.other:
        other = run_job(*job, program=options.other)
        print(
            f"  the other build: {model.tokens / other.median('seconds'):,.0f} tokens/s,"
            f" {other.memory('peak_rss_bytes') / 1e6:,.0f} MB"
        )
    if shape == "reference":
        lossy = run_job(*job, *LOSSY).memory("peak_rss_bytes")
        print(f"  memory with {' '.join(LOSSY)} {lossy / peaks[1]:.0%} (goals 70% and 50%)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="in a round, after the warm-up")
    parser.add_argument("--other", type=Path, help="another build's `ballast`, to run once too")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also try torch.compile, which takes minutes to start",
    )
    options = parser.parse_args()

    print(f"{describe_cpu()}, {options.threads} threads", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for shape in options.shapes:
            compare(shape, job_of(shape, options, Path(folder)), options)


if __name__ == "__main__":
    main()
