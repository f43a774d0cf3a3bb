"""Tunes SmolLM2-135M on conversations of mixed length, in Ballast and in TRL's fastest setting."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BENCH, Json, cpu_has, describe_cpu, run_job
from huggingface_hub import snapshot_download
from peer import MALLOC_KEEPS_PAGES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
HAS_BF16 = cpu_has("avx512_bf16")
ROW_TOKENS = 1024
LORA_RANK = 16
WARM_UP_STEPS = 1
# A step has about 2,000 tokens in each: two packed rows, or eight conversations.
PACKED = {"packing": True, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
TRL_SETTINGS: dict[str, Json] = {
    "one at a time": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8},
    "padded": {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    | {"train_sampling_strategy": "group_by_length"},
    "packed": PACKED,
    "compiled": PACKED | {"torch_compile": True, "pad_to_multiple_of": ROW_TOKENS},
}


def write_conversations(path: Path) -> None:
    """Of one to three exchanges, and 50 to 800 tokens. Two thirds of the words are answers."""
    words = (BENCH.parent / "examples/corpus.txt").read_text().split()
    rng = random.Random(0)

    def message(role: str, mean: float) -> Json:
        count = min(150, 3 + int(rng.expovariate(1 / mean)))
        first = rng.randrange(len(words) - count)
        return {"role": role, "content": " ".join(words[first : first + count])}

    with path.open("w") as file:
        for _ in range(256):
            turns = [("user", 28.0), ("assistant", 64.0)] * rng.randint(1, 3)
            print(json.dumps({"messages": [message(*turn) for turn in turns]}), file=file)


def run_ballast(model: str, data: Path, lora: bool, options: argparse.Namespace) -> Json:
    flags = f"--stage sft --pack --seq-length {ROW_TOKENS} --micro-batch-size 1 --lr 1e-5 --bf16"
    flags += f" --global-batch-size 2 --reuse-fp32-param --threads-per-rank {options.threads}"
    flags += f" --train-iters {WARM_UP_STEPS + options.steps} --device cpu"
    flags += f" --lora-target-modules all-linear --lora-r {LORA_RANK}" * lora
    run = run_job("--load", model, "--data-path", data, *flags.split())
    timed = run.of("step")[WARM_UP_STEPS:]
    tokens, seconds = (sum(float(step[field]) for step in timed) for field in ("tokens", "seconds"))
    return {"tokens_per_second": tokens / seconds, "peak_rss_bytes": run.memory("peak_rss_bytes")}


def run_trl(model: str, data: Path, lora: bool, config: Json, options: argparse.Namespace) -> Json:
    config = config | {"max_steps": WARM_UP_STEPS + options.steps, "max_length": ROW_TOKENS}
    words = [model, data, json.dumps(config), "--threads", options.threads]
    words += ["--warm-up", WARM_UP_STEPS] + ["--lora-r", LORA_RANK] * lora
    result = subprocess.run(
        [sys.executable, BENCH / "trl_tune.py", *map(str, words)],
        env=os.environ | MALLOC_KEEPS_PAGES,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(result.stderr[-2000:], file=sys.stderr)
        return {"tokens_per_second": 0, "peak_rss_bytes": 0}
    return dict(json.loads(result.stdout.splitlines()[-1]))


def show(name: str, result: Json) -> Json:
    speed, peak = result["tokens_per_second"], result["peak_rss_bytes"] / 1e6
    print(f"  {name:28}{speed:8,.0f} tokens/s{peak:8,.0f} MB", flush=True)
    return result


def compare(model: str, data: Path, lora: bool, options: argparse.Namespace) -> None:
    print(f"LoRA of rank {LORA_RANK}:" if lora else "All weights:")
    ours = show("Ballast", run_ballast(model, data, lora, options))
    # Without bf16 instructions, a step in bf16 takes PyTorch minutes.
    trials = [
        show(
            f"TRL, {name}, {'bf16' if bf16 else 'fp32'}",
            run_trl(model, data, lora, TRL_SETTINGS[name] | {"bf16": bf16}, options),
        )
        for name in options.settings
        for bf16 in ([True, False] if HAS_BF16 else [False])
    ]
    best = max(trials, key=lambda trial: trial["tokens_per_second"])
    if best["tokens_per_second"] == 0:
        raise SystemExit("TRL failed in every setting. Its errors are above.")
    speed, memory = (ours[key] / best[key] for key in ("tokens_per_second", "peak_rss_bytes"))
    print(
        f"  speed {speed:.2f}x (goal {1.5 if HAS_BF16 else 1.25}), memory {memory:.0%} (goal 65%)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--settings", nargs="+", choices=TRL_SETTINGS, default=list(TRL_SETTINGS))
    parser.add_argument("--steps", type=int, default=3, help="after the warm-up")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    model = snapshot_download(MODEL, allow_patterns=FILES)
    print(f"{describe_cpu()}, {options.threads} threads", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "conversations.jsonl"
        write_conversations(data)
        for mode in options.modes:
            compare(model, data, mode == "lora", options)


if __name__ == "__main__":
    main()
