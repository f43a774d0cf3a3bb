"""Compares the memory estimate with measured jobs, and checks that savings are real and last."""

import argparse
import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import BALLAST, REFERENCE_JOB, ballast, describe_cpu, run_job

MB = 1e6
BASE = (
    "--mock-data --lr 1e-4 --train-iters 3 --threads-per-rank 1 --num-layers 4 --hidden-size 256"
    " --num-attention-heads 4 --seq-length 256 --micro-batch-size 4"
)
LLAMA = "--swiglu --normalization RMSNorm --position-embedding-type rope --disable-bias-linear"
MOE = f"{LLAMA} --bf16 --num-experts 8 --moe-ffn-hidden-size 256 --moe-aux-loss-coeff 0.01"
SHARDED = "--use-distributed-optimizer"
EP2 = f"{MOE} --world-size 2 --expert-model-parallel-size 2 {SHARDED}"
OVERLAP = "--overlap-grad-reduce --overlap-param-gather --ddp-bucket-size 500000"
RECOMPUTE = "--recompute-granularity full --recompute-method"
LOSSY = "--reuse-fp32-param --quant-states fp8 --grad-reduce-in-bf16"
DEEPSEEK_ROUTER = (
    "--moe-router-score-function sigmoid --moe-router-enable-expert-bias --moe-z-loss-coeff 0.001"
    " --moe-shared-expert-intermediate-size 512 --moe-shared-expert-gate --moe-layer-freq [0,1,1,1]"
)
MLA = "--multi-latent-attention --qk-layernorm --q-lora-rank 96 --kv-lora-rank 64"
MANY_TOKENS = "--micro-batch-size 64 --hidden-size 128 --train-iters 2"
ONE_STEP = "--micro-batch-size 1 --train-iters 1"
TP2 = "--world-size 2 --tensor-model-parallel-size 2"
CP2 = "--world-size 2 --context-parallel-size 2"
PP2 = "--world-size 2 --pipeline-model-parallel-size 2"
PP2 += " --micro-batch-size 32 --global-batch-size 128"
FSDP = "--world-size 2 --use-megatron-fsdp"
RELEASE = "--release-gradients --clip-grad 0"
DEEP = "--bf16 --reuse-fp32-param --num-layers 16 --hidden-size 512 --seq-length 32"
# One layer, whose two experts the initial router fills unevenly.
SKEWED = f"{MANY_TOKENS} --num-layers 1 --num-experts 2 --moe-router-topk 1 --lr 4e-3"
SKEWED += " --moe-ffn-hidden-size 2048 --moe-router-pre-softmax --moe-aux-loss-coeff 0"
STATED_IMBALANCE = 1.5

JOBS = {
    "dense, fp32": "",
    "dense, 100 M": "--bf16 --hidden-size 1024 --num-layers 8 --seq-length 32",
    "dense, 100 M, lossy": f"--bf16 --hidden-size 1024 --num-layers 8 --seq-length 32 {LOSSY}",
    "dense, EMA": "--bf16 --hidden-size 512 --optimizer-selection fused_ema_adamw",
    "dense, many tokens": MANY_TOKENS,
    "dense, one wide layer": f"{MANY_TOKENS} --num-layers 1 --ffn-hidden-size 4096 --train-iters 1",
    "dense, block recompute": f"{MANY_TOKENS} {RECOMPUTE} block --recompute-num-layers 2",
    "dense, uniform recompute": f"{MANY_TOKENS} {RECOMPUTE} uniform --recompute-num-layers 1",
    "dense, 4 threads": f"{LLAMA} --bf16 --hidden-size 1024 --num-layers 2 --threads-per-rank 4",
    "dense, DP 2": "--bf16 --world-size 2 --hidden-size 512",
    "dense, DP 4, overlap": f"--bf16 --world-size 4 --hidden-size 512 {SHARDED} {OVERLAP}",
    "dense, TP 2": f"{MANY_TOKENS} {TP2}",
    "dense, TP 2, SP": f"{MANY_TOKENS} {TP2} --sequence-parallel",
    "dense, TP 2, wide": f"--bf16 --hidden-size 1024 --seq-length 32 {TP2} --vocab-size 50257",
    "dense, CP 2": f"{MANY_TOKENS} {CP2}",
    "dense, CP 4, one head": f"{LLAMA} {CP2} {ONE_STEP} --world-size 4 --context-parallel-size 4"
    " --num-attention-heads 1 --seq-length 16384 --num-layers 2",
    "dense, PP 2": f"{MANY_TOKENS} {PP2}",
    "dense, PP 2, interleaved": f"{MANY_TOKENS} {PP2} --num-layers-per-virtual-pipeline-stage 1",
    "dense, PP 2, recompute": f"{MANY_TOKENS} {PP2} {RECOMPUTE} uniform --recompute-num-layers 1",
    "dense, ZeRO-2": f"{DEEP} {FSDP} --data-parallel-sharding-strategy optim_grads",
    "dense, ZeRO-3": f"{DEEP} {FSDP} --world-size 4 --reset-bucket-group-order",
    "dense, ZeRO-3, recompute": f"{MANY_TOKENS} {FSDP} {RECOMPUTE} block --recompute-num-layers 2",
    "dense, released": f"{DEEP} {RELEASE}",
    "dense, released, ZeRO-3": f"{DEEP} {RELEASE} {FSDP} --seq-length 256",
    "dense, Muon": "--bf16 --hidden-size 1024 --num-layers 2 --seq-length 32 --optimizer muon"
    " --train-iters 1",
    "dense, Gemma's layer": f"{MANY_TOKENS} --post-norm --gelu-tanh --attention-output-gate",
    "dense, prediction": f"{MANY_TOKENS} {LLAMA} --mtp-num-layers 2",
    "sequence of 16,384": f"{LLAMA} --bf16 --seq-length 16384 --num-layers 1 {ONE_STEP}",
    "vocabulary of 150,000": "--bf16 --vocab-size 150000 --micro-batch-size 2 --train-iters 1",
    "MoE": MOE,
    "MoE, many tokens": f"{MOE} {MANY_TOKENS} --qk-layernorm",
    "MoE, activation recompute": f"{MOE} {MANY_TOKENS} --recompute-activation-function",
    "MoE, 64 experts, top-8": f"{MOE} --num-experts 64 --moe-router-topk 8 --micro-batch-size 8",
    "MoE, EP 2, many tokens": f"{EP2} {MANY_TOKENS} --bf16=false",
    "MoE, EP 2, recompute": f"{EP2} {MANY_TOKENS} {RECOMPUTE} uniform --recompute-num-layers 2",
    "MoE, EP 2, placement": f"{EP2} {LOSSY} --enable-expert-placement --expert-placement-freq 2",
    "MoE, ZeRO-3, released": f"{MOE} {FSDP} {RELEASE} --moe-ffn-hidden-size 1024",
    "MoE, EP 2, skewed": f"{EP2} {SKEWED}",
    "MoE, 4 ranks, EP 2": f"{EP2} --world-size 4 {OVERLAP} --exp-avg-sq-dtype bf16",
    "MoE, TP 2, EP 2": f"{EP2} {MANY_TOKENS} {TP2} --sequence-parallel",
    "MoE, CP 2, EP 2": f"{EP2} {MANY_TOKENS} {CP2}",
    "MoE, PP 2, EP 2": f"{EP2} {MANY_TOKENS} {PP2} --world-size 4",
    "MoE, latent attention": f"{MOE} {MANY_TOKENS} {MLA}",
    "MoE, DeepSeek's router": f"{MOE} {MANY_TOKENS} {DEEPSEEK_ROUTER}",
    "MoE, EP 2, spare slots": f"{EP2} --enable-expert-placement --expert-placement-freq 2"
    " --expert-placement-spare-slots 2 --moe-ffn-hidden-size 2048 --moe-aux-loss-coeff 0",
    # A huge rate and no balancing loss send nearly all tokens to one expert.
    "MoE, EP 4, collapsed": f"{EP2} --world-size 4 --expert-model-parallel-size 4 --num-experts 4"
    " --moe-router-topk 1 --moe-router-pre-softmax --moe-aux-loss-coeff 0 --lr 0.1"
    " --micro-batch-size 16 --hidden-size 64 --moe-ffn-hidden-size 2048 --bf16=false",
}


def estimates(containing: str) -> None:
    """The last two columns are the estimate at the job's own imbalance, and its limit."""
    print(f"{'job':27} imbalance  state error  measured MB  estimate MB  rescaled MB  limit MB")
    for name, flags in JOBS.items():
        if containing not in name:
            continue
        job = f"{BASE} {flags}".split()
        plan = ballast("validate", *job)[0]["plan"]
        estimate, run = plan["memory"], run_job(*job)
        peak, worst = int(estimate["peak_bytes"]), int(estimate["worst_case_peak_bytes"])
        imbalance = max(step["expert_imbalance"] for step in run.of("step"))
        # The estimate is nearly linear in the imbalance, whose worst is the number of ranks.
        slope = (worst - peak) / (plan["args"]["expert_model_parallel_size"] - STATED_IMBALANCE)
        rescaled = peak + slope * (imbalance - STATED_IMBALANCE)
        ordinary = imbalance <= STATED_IMBALANCE
        bound = peak if ordinary else worst
        measured = run.memory("peak_rss_bytes")
        limit = 1.1 * measured + 80 * MB
        state = int(run.of("summary")[0]["ranks"][estimate["rank"]]["state_bytes"])
        error = int(estimate["state_bytes"]) / state - 1
        holds = measured <= bound and (rescaled <= limit or not ordinary) and abs(error) <= 0.02
        print(
            f"{name:27} {imbalance:9.2f} {error:12.2%} {measured / MB:12.0f} {bound / MB:12.0f}"
            f" {rescaled / MB:12.0f} {limit / MB:9.0f}"
            f"{'' if ordinary else ' (worst case)'}{'' if holds else ' MISSED'}",
            flush=True,
        )


def compare_savings(title: str, job: list[object], options: dict[str, str]) -> None:
    print(f"{title:27} bytes per parameter  claimed MB  resident fall MB  same digest")
    plain_plan, plain = ballast("validate", *job)[0]["plan"], run_job(*job)
    for name, flags in {"plain": "", **options}.items():
        plan = ballast("validate", *job, *flags.split())[0]["plan"]
        run = run_job(*job, *flags.split()) if flags else plain
        claimed = int(plain_plan["memory"]["state_bytes"]) - int(plan["memory"]["state_bytes"])
        fall = plain.memory("peak_rss_bytes") - run.memory("peak_rss_bytes")
        per_parameter = run.memory("state_bytes") / int(plan["parameters"])
        digests = {each.of("summary")[0]["weights_digest"] for each in (run, plain)}
        print(
            f"{name:27} {per_parameter:19.2f} {claimed / MB:11.1f} {fall / MB:17.1f}"
            f"  {'yes' if len(digests) == 1 else 'no'}",
            flush=True,
        )


def savings() -> None:
    reference: list[object] = [REFERENCE_JOB, "--train-iters", 2, "--reuse-fp32-param=false"]
    compare_savings("reference job", reference, {"reuse": "--reuse-fp32-param", "all three": LOSSY})
    deep: list[object] = [*f"{BASE} {DEEP} --clip-grad 0".split()]
    compact = f"{RELEASE} --quant-states fp8"
    compare_savings("16 layers", deep, {"released": RELEASE, "released, fp8": compact})
    stages = {
        "ZeRO-1": SHARDED,
        "ZeRO-2": "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads",
        "ZeRO-3": "--use-megatron-fsdp",
        "ZeRO-3, released": f"--use-megatron-fsdp {RELEASE}",
    }
    compare_savings("16 layers on 4 ranks", [*deep, "--world-size", 4], stages)


def resident_bytes_under(pid: int) -> Counter[str]:
    """Of a process and all its descendants, by program."""
    process = Path(f"/proc/{pid}")
    pages = int((process / "statm").read_text().split()[1])
    resident = Counter({(process / "comm").read_text().strip(): pages * 4096})
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            resident += resident_bytes_under(int(child))
    return resident


def flatness() -> None:
    small = "--hidden-size 64 --num-layers 2 --seq-length 64 --moe-ffn-hidden-size 64 --lr 1e-3"
    job = f"{BASE} {EP2} {LOSSY} {small} --enable-expert-placement --train-iters 2100".split()
    command = [str(BALLAST), "run", *job, "--json"]
    print("step  resident MB: both trainers  the client and daemons")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for line in process.stdout or []:
            step = int(json.loads(line).get("step", {}).get("iteration", 0))
            if step in (100, 500, 1000, 1500, 2000):
                resident = resident_bytes_under(process.pid)
                trainers, others = resident["ballast-trainer"] / MB, resident["ballast"] / MB
                print(f"{step:4}  {trainers:26.1f}  {others:22.1f}", flush=True)


def huge() -> None:
    job = (
        f"{BASE} {MOE} {SHARDED} --num-layers 59 --hidden-size 7168 --num-attention-heads 56"
        " --num-experts 256 --moe-ffn-hidden-size 2048 --moe-router-topk 8 --vocab-size 129280"
        " --seq-length 4096 --micro-batch-size 1 --world-size 2048 --memory-per-rank 80GiB"
    ).split()
    for expert_ranks in (64, 1):
        command = [str(BALLAST), "validate", *job, f"--expert-model-parallel-size={expert_ranks}"]
        start = time.perf_counter()
        reply = subprocess.run([*command, "--json"], capture_output=True, text=True).stdout
        seconds = time.perf_counter() - start
        billions = int(json.loads(reply)["plan"]["parameters"]) / 1e9
        print(f"{billions:.0f} B on 2,048 ranks, EP {expert_ranks}, with advice: {seconds:.2f} s")


def main() -> None:
    parts: dict[str, Callable[[], None]] = {"estimates": lambda: estimates(options.jobs)}
    parts |= {part.__name__: part for part in (savings, flatness, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--jobs", default="", help="estimate only those whose names hold this")
    options = parser.parse_args()
    print(describe_cpu())
    for name, part in parts.items():
        if options.only in (None, name):
            print()
            part()


if __name__ == "__main__":
    main()
