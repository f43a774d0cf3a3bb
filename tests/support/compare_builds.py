"""Checks that this build and another give the same results, for a change that should alter none.

For each job, both must give the same plan, memory estimate, losses, digests, checkpoint tensors and
export, and each must resume the other's checkpoint to the same end.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BIN, DENSE, TIMEOUT, Events, clean_environment, flags


def parsed(text):
    """Flags such as "a b=2" as {"a": True, "b": "2"}."""
    return {name: value or True for name, _, value in (w.partition("=") for w in text.split())}


LLAMA = """swiglu normalization=RMSNorm position-embedding-type=rope disable-bias-linear
    untie-embeddings-and-output-weights group-query-attention num-query-groups=2 """
MOE = LLAMA + "num-experts=8 moe-ffn-hidden-size=24 moe-aux-loss-coeff=0.01 "
LATENT = """swiglu normalization=RMSNorm position-embedding-type=rope disable-bias-linear
    untie-embeddings-and-output-weights multi-latent-attention qk-layernorm norm-epsilon=1e-6
    q-lora-rank=12 kv-lora-rank=10 qk-head-dim=6 qk-pos-emb-head-dim=4 v-head-dim=5
    num-experts=8 moe-ffn-hidden-size=24 first-k-dense-replace=1
    moe-shared-expert-intermediate-size=24 """
EXPERT_BIAS = """moe-router-score-function=sigmoid moe-router-enable-expert-bias
    moe-router-num-groups=4 moe-router-group-topk=2 moe-router-topk=4
    moe-router-topk-scaling-factor=2.5 moe-router-load-balancing-type=seq_aux_loss
    moe-aux-loss-coeff=0.01 """
SHARDED = "use-distributed-optimizer overlap-grad-reduce overlap-param-gather ddp-bucket-size=2000 "
LOSSLESS = SHARDED + "bf16 reuse-fp32-param reset-bucket-group-order recompute-activation-function "
PLACEMENT = (
    "use-distributed-optimizer enable-expert-placement expert-placement-freq=2 print-expert-load "
)
EMA = "optimizer-selection=fused_ema_adamw "
EP2 = "expert-model-parallel-size=2 "
TP2 = "tensor-model-parallel-size=2 "
PP2 = "pipeline-model-parallel-size=2 num-layers=4 "
YARN = "rope-scaling-type=yarn rope-scaling-factor=4 original-max-position-embeddings=8 "

JOBS = {
    "gpt2": "openai-gelu",
    "gpt2-dp2-bf16": "world-size=2 bf16 lr-decay-style=cosine lr-warmup-iters=2",
    "llama3-two-threads": LLAMA + "threads-per-rank=2 hidden-size=256 seq-length=96 bf16 "
    "rope-scaling-type=llama3 rope-scaling-factor=8 original-max-position-embeddings=32",
    "qwen2-tp2": LLAMA + TP2 + "add-qkv-bias world-size=2",
    "qwen3-tp2-sp-dp2": LLAMA + TP2 + LOSSLESS + YARN + "qk-layernorm sequence-parallel "
    "world-size=4",
    "tied-pp2": PP2 + SHARDED + "world-size=2 lr-decay-style=WSD lr-wsd-decay-iters=3",
    "interleaved-recompute": LLAMA + PP2 + "world-size=2 num-layers-per-virtual-pipeline-stage=1 "
    "recompute-granularity=full recompute-method=uniform recompute-num-layers=1",
    "documents-and-scales": LLAMA + "reset-attention-mask reset-position-ids eod-mask-loss "
    "eod-id=32 rotary-percent=0.5 rotary-interleaved embedding-multiplier-scale=2 "
    "output-logit-softcapping=5",
    "mixtral-ep2": MOE + EP2 + "world-size=2",
    "qwen2-moe-capacity": MOE + "add-qkv-bias moe-router-pre-softmax moe-shared-expert-gate "
    "moe-shared-expert-intermediate-size=20 moe-expert-capacity-factor=0.9",
    "qwen3-moe-lossless": MOE + EP2 + LOSSLESS + PLACEMENT + "qk-layernorm world-size=4 async-save",
    "olmoe-tp2-ep2": MOE + TP2 + EP2 + "qk-layernorm qk-layernorm-across-heads sequence-parallel "
    "moe-router-pre-softmax moe-z-loss-coeff=0.01 world-size=2",
    "glm4-moe-pp2-ep2": MOE + EXPERT_BIAS + PP2 + EP2 + PLACEMENT + "world-size=4 "
    "rotary-percent=0.5 first-k-dense-replace=1 moe-shared-expert-intermediate-size=24",
    "deepseek-v2": LATENT + "moe-router-pre-softmax " + YARN + "rope-scaling-mscale-all-dim=0.7",
    "deepseek-v3-tp2-pp2-ep2": LATENT + EXPERT_BIAS + TP2 + PP2 + EP2 + LOSSLESS + PLACEMENT
    + "sequence-parallel world-size=4",
    "expert-replicas": MOE + EP2 + PLACEMENT + "expert-placement-spare-slots=1 world-size=2 "
    "moe-router-topk=1 moe-router-pre-softmax moe-aux-loss-coeff=0",
    "round-robin-block-recompute": MOE + EP2 + "world-size=2 fix-router recompute-granularity=full "
    "recompute-method=block recompute-num-layers=1",
    "ema": MOE + EP2 + EMA + SHARDED + PLACEMENT + "bf16 async-save world-size=2",
    "fp8-state": MOE + EP2 + LOSSLESS + PLACEMENT + "quant-states=fp8 world-size=4",
    "bf16-state-and-gradients": LLAMA + TP2 + SHARDED + "bf16 exp-avg-dtype=bf16 "
    "exp-avg-sq-dtype=bf16 grad-reduce-in-bf16 world-size=4",
}  # fmt: skip
EVERY_JOB = parsed("save-interval=3 eval-interval=3 eval-iters=1 split=80,10,10 log-interval=2")
SEMANTICS = "semantics-version"  # A build without this flag has the meanings of its value 1.
# These depend on the clock or on the process.
MEASURED = ("seconds", "slowest_rank", "pipeline_bubble", "ranks", "tflops_per_rank")


def call(build, *words):
    command = [build / "ballast", *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT, env=clean_environment()
    )


@functools.cache
def knows(build, flag):
    return f'"{flag}"' in call(build, "flags", "--json").stdout


def results_of(build, command, job):
    job = {k: v for k, v in job.items() if k != SEMANTICS or knows(build, SEMANTICS)}
    result = call(build, command, *flags(job), "--json")
    if result.returncode != 0:
        sys.exit(f"{build}/ballast {command} failed: {result.stderr}{result.stdout[:2000]}")
    return result.stdout


def train(build, job):
    events = Events(results_of(build, "run", job))
    return {
        kind: [{k: v for k, v in e.items() if not k.endswith(MEASURED)} for e in events.of(kind)]
        for kind in ("step", "eval", "placement", "summary")
    }


def files(folder, pattern):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern)}


def agree(one, other):
    """One build may have flags and fields that the other lacks, but not files."""
    if isinstance(one, dict) and all(isinstance(key, str) for key in one | other):
        return all(agree(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list):
        return len(one) == len(other) and all(map(agree, one, other))
    return one == other


def differences(name, builds, scratch):
    job = DENSE | EVERY_JOB | parsed(JOBS[name])
    if not all(knows(build, SEMANTICS) for build in builds):
        job[SEMANTICS] = 1
    saves = [scratch / f"save-{index}" for index in range(2)]
    seen = []
    for build, save in zip(builds, saves, strict=True):
        plan = json.loads(results_of(build, "validate", job))["plan"]
        run = train(build, job | {"save": save})
        assert len(run["step"]) == job["train-iters"]
        # Some of these models fit no Hugging Face family, and both builds must then refuse.
        exported = scratch / f"export-{len(seen)}"
        export = (call(build, "export", save, "--out", exported).returncode, files(exported, "*"))
        tensors = files(save, "*.safetensors")
        assert tensors
        seen.append(
            {
                "patches": plan["patches"],
                "args": plan["args"],
                "checkpoint tensors": tensors,
                "export": export,
                "exported tensors": files(exported, "*.safetensors"),
            }
            | run
        )
    found = [part for part in seen[0] if not agree(seen[0][part], seen[1][part])]
    for build, save in zip(builds, reversed(saves), strict=True):
        resumed = train(build, job | {"load": save / "iter_0000003"})
        if not agree(resumed["summary"], seen[0]["summary"]) or len(resumed["step"]) != 3:
            found.append(f"the resume by {build}")
    return found, seen[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=lambda text: Path(text).resolve(), help="its bin folder")
    parser.add_argument("jobs", nargs="*", choices=JOBS, metavar="JOB", help=", ".join(JOBS))
    options = parser.parse_args()
    if not (options.other / "ballast").is_file():
        parser.error(f"{options.other} has no ballast. Name another build's bin folder.")
    failed = 0
    for name in options.jobs or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            found, own = differences(name, [BIN, options.other], Path(scratch))
        verdict = f"DIFFERS in {', '.join(found)}" if found else "same"
        exported = "exported" if own["export"][0] == 0 else "no export"
        print(f"{name}: {verdict} ({own['summary'][0]['weights_digest']}, {exported})", flush=True)
        failed += bool(found)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
