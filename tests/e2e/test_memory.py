"""The memory features, the estimate against what is measured, and admission."""

import functools
import re

import pytest
from harness import CORPUS, DENSE, ENDLESS, MOE, SPREAD, ballast, flags, run, validate, wait_for
from tuning import write_records

LOSSY = {"bf16": True, "quant-states": "fp8", "grad-reduce-in-bf16": True}
EMA = {"optimizer-selection": "fused_ema_adamw"}
DEEP = SPREAD | {"num-layers": 3, "bf16": True, "moe-aux-loss-coeff": 0.01}  # Dropout is on.
DEEP |= {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}


def full_recompute(method, count):
    return {
        "recompute-granularity": "full",
        "recompute-method": method,
        "recompute-num-layers": count,
    }


RECOMPUTE = {
    "block": full_recompute("block", 2),
    "block, then activations": full_recompute("block", 1) | {"recompute-activation-function": True},
    "uniform": full_recompute("uniform", 1),
    "uniform in uneven groups": full_recompute("uniform", 2),
    "selective": {"recompute-granularity": "selective"},
}


@functools.cache
def without_recompute():
    return run(DEEP)


@pytest.mark.parametrize("mode", RECOMPUTE)
def test_recompute_changes_no_bit_and_counts_nothing_twice(mode):
    events, expected = run(DEEP | RECOMPUTE[mode]), without_recompute()
    for field in ("lm_loss", "aux_loss", "grad_norm", "expert_imbalance"):
        assert events.column(field) == expected.column(field)
    assert events.digest == expected.digest
    if mode != "selective":
        assert events.memory("activation_bytes") < 0.9 * expected.memory("activation_bytes")


def test_all_savings_together_need_under_half_of_megatrons_state():
    job = MOE | {"hidden-size": 128, "moe-ffn-hidden-size": 128, "train-iters": 1}
    events = run(job | LOSSY | {"reuse-fp32-param": True})
    assert events.memory("state_bytes") / int(events.of("summary")[0]["parameters"]) <= 8.3


@pytest.mark.parametrize(
    "lossy", [LOSSY, {"bf16": True, "exp-avg-dtype": "bf16", "exp-avg-sq-dtype": "bf16"}]
)
def test_lossless_features_change_no_bit_of_a_lossy_run(lossy):
    # A width at which blocks straddle the gate and up matrices.
    job = SPREAD | lossy | {"world-size": 4, "moe-ffn-hidden-size": 37, "train-iters": 10}
    features = {"reuse-fp32-param": True, "param-and-grad-buffer-pad": 512}
    features |= {"enable-expert-placement": True, "expert-placement-freq": 3}
    features |= {"overlap-grad-reduce": True, "ddp-bucket-size": 1000}
    events = run(job | features)
    assert sum(plan["experts_moved"] for plan in events.of("placement")) > 0
    assert events.digest == run(job | {"use-distributed-optimizer": False}).digest


def test_the_ema_moves_with_its_expert_and_changes_no_weight():
    job = SPREAD | EMA | {"bf16": True, "train-iters": 8}
    still = run(job).of("summary")[0]
    moved = run(job | {"enable-expert-placement": True, "expert-placement-freq": 3})
    assert sum(plan["experts_moved"] for plan in moved.of("placement")) > 0
    assert moved.of("summary")[0]["ema_digest"] == still["ema_digest"] != still["weights_digest"]
    assert run(job | {"ema-decay": 0}).of("summary")[0]["ema_digest"] == still["weights_digest"]
    assert run(job | {"optimizer-selection": "fused_torch_adamw"}).digest == still["weights_digest"]


# Large enough for activations or state, rather than the process itself, to decide the peak.
WIDE = {"hidden-size": 128, "seq-length": 256, "micro-batch-size": 32, "global-batch-size": 32}
WIDE |= {"train-iters": 2, "num-layers": 3}
SPLIT_WIDE = SPREAD | WIDE | {"global-batch-size": 64, "moe-ffn-hidden-size": 256}
ESTIMATED = {
    "dense": DENSE | WIDE,
    "dense, recomputed": DENSE | WIDE | full_recompute("uniform", 2) | {"qk-layernorm": True},
    "a long sequence": DENSE | {"seq-length": 2900, "global-batch-size": 2, "train-iters": 1},
    "a large vocabulary": DENSE | WIDE | LOSSY | {"vocab-size": 150_000, "seq-length": 16},
    "experts": MOE | WIDE | EMA | {"bf16": True, "recompute-activation-function": True},
    "experts on two ranks": SPLIT_WIDE | {"moe-aux-loss-coeff": 0.01},
}


@pytest.mark.parametrize("name", ESTIMATED)
def test_the_estimate_bounds_what_is_measured(name):
    events = run(ESTIMATED[name])
    estimate = validate(ESTIMATED[name])["plan"]["memory"]
    measured = events.memory("peak_rss_bytes")
    assert max(events.column("expert_imbalance")) <= 1.5
    assert int(estimate["state_bytes"]) == pytest.approx(events.memory("state_bytes"), rel=0.01)
    assert measured <= int(estimate["peak_bytes"])
    # On two ranks, the estimate allows for more imbalance than this job has.
    if "world-size" not in ESTIMATED[name]:
        assert int(estimate["peak_bytes"]) <= 1.1 * measured + 80e6
        held = events.memory("activation_bytes")
        assert int(estimate["activation_bytes"]) == pytest.approx(held, rel=0.05)


LORA = {"lora-target-modules": "all-linear"}
TUNED = {
    "sft": DENSE | WIDE | {"stage": "sft", "vocab-size": 30_000, "seq-length": 64},
    "dpo": DENSE | {"stage": "dpo", "hidden-size": 1024, "train-iters": 2},
    "dpo with lora": DENSE | WIDE | LORA | {"stage": "dpo", "seq-length": 128},
    "lora on experts": MOE | WIDE | LORA | {"stage": "sft", "pack": True},
}


@pytest.mark.parametrize("name", TUNED)
def test_the_estimate_bounds_a_tuning_job(name, tmp_path):
    text, job = CORPUS.read_text(), TUNED[name]
    keys = ["chosen", "rejected"] if job["stage"] == "dpo" else ["completion"]
    records = [{"prompt": "Q"} | dict.fromkeys(keys, text[i:][: 200 + i]) for i in range(64)]
    job = job | {"prompt-type": "empty", "data-path": write_records(tmp_path / "a.jsonl", records)}
    events, estimate = run(job), validate(job)["plan"]["memory"]
    measured = events.memory("peak_rss_bytes")
    assert int(estimate["state_bytes"]) == pytest.approx(events.memory("state_bytes"), rel=0.01)
    assert measured <= int(estimate["peak_bytes"]) <= 1.1 * measured + 80e6


def test_validate_advises_without_a_cluster_and_run_refuses():
    job = DENSE | {"hidden-size": 4096, "num-layers": 24, "bf16": True}
    reply = validate(job | {"memory-per-rank": "80GiB"}, status=2)
    assert "--reuse-fp32-param" in reply["diagnostics"][0]["message"]
    assert int(reply["plan"]["memory"]["peak_bytes"]) > 80 * 2**30
    assert validate(job | {"memory-per-rank": "80 GiB", "reuse-fp32-param": True})["valid"]
    too_big = flags(job | {"hidden-size": 32768, "num-layers": 1000})
    assert "does not fit in memory" in ballast("run", *too_big, status=2).stderr


def test_a_job_that_does_not_fit_waits_and_its_advice_makes_it_run(cluster):
    job = DENSE | {"hidden-size": 512, "bf16": True, "train-iters": 1}
    peak = int(validate(job)["plan"]["memory"]["peak_bytes"])
    cluster.start_worker("--memory", peak - 5 * 2**20)
    waiting = cluster.submit(job)
    reason = wait_for(
        lambda: re.search("does not fit.*", cluster.status(waiting)["reason"]), "advice"
    )[0]
    assert "5.00 MiB too little" in reason
    assert reason.endswith("if you add --reuse-fp32-param.")
    assert "does not fit" in cluster.command("logs", waiting).stdout

    cluster.watch(cluster.submit(job | {"reuse-fp32-param": True}))
    assert cluster.status(waiting)["attempt"] == 0
    cluster.start_worker("--memory", peak)
    assert cluster.watch(waiting).states[-1] == "SUCCEEDED"


def test_jobs_on_one_worker_share_its_memory(cluster):
    peak = int(validate(DENSE)["plan"]["memory"]["peak_bytes"])
    cluster.start_worker("--slots", 2, "--memory", peak + 1000)
    first = cluster.submit(DENSE | ENDLESS)
    second = cluster.submit(DENSE)
    cluster.wait_for_step(first)
    assert "Waits for memory" in cluster.status(second)["reason"]
    assert int(cluster.call("workers")[0]["free_memory_bytes"]) == 1000
    cluster.call("cancel", first)
    assert cluster.watch(second).states[-1] == "SUCCEEDED"
