"""What must hold on each device. The GPU kit runs this file with BALLAST_TEST_DEVICE=cuda."""

import functools
import json

import pytest
from harness import CORPUS, DEVICE, ENDLESS, MOE, Cluster, run, validate

# On an H100, these experts take grouped GEMM, and attention takes cuDNN.
JOB = MOE | {"hidden-size": 128, "num-attention-heads": 2, "seq-length": 128, "bf16": True}
JOB |= {"disable-bias-linear": True, "attention-dropout": 0, "position-embedding-type": "rope"}
JOB |= {"global-batch-size": 4, "micro-batch-size": 1, "train-iters": 4, "device": DEVICE}
LATENT = {"multi-latent-attention": True, "kv-lora-rank": 16, "qk-head-dim": 128, "v-head-dim": 128}
MUON = {"optimizer": "muon", "muon-extra-scale-factor": 0.2}
RELEASED = {"release-gradients": True, "clip-grad": 0, "micro-batch-size": 4}
MODELS = {
    "grouped": {},
    "fp32-with-biases": {"bf16": False, "disable-bias-linear": False},
    "documents": {"reset-attention-mask": True, "fix-sub-seq-length": 48},
    "latent": LATENT | {"qk-pos-emb-head-dim": 64},
    "capacity": {"moe-expert-capacity-factor": 1, "moe-shared-expert-intermediate-size": 32},
    "first-come": {"moe-expert-capacity-factor": 1, "moe-token-drop-policy": "position"}
    | {"micro-batch-size": 2},
    "biased-softmax": {"moe-router-load-balancing-type": "softmax_topk"}
    | {"moe-router-enable-expert-bias": True},
    "compact": {"quant-states": "fp8", "grad-reduce-in-bf16": True},
    "windows-and-sinks": {"window-size": "31,0", "window-attn-skip-freq": 2}
    | {"softmax-type": "learnable", "attention-output-gate": True},
    "capped": {"attn-logit-softcapping": 5, "post-norm": True, "apply-layernorm-1p": True}
    | {"swiglu": False, "gelu-tanh": True},
    "prediction": {"mtp-num-layers": 1},
    "muon": MUON | {"quant-states": "fp8"},
    "released": RELEASED,
    "swapped": {"swap-optimizer": True},
    "offloaded-muon": MUON | RELEASED | {"optimizer-cpu-offload": True, "reuse-fp32-param": True},
}
SHARDED = {"use-distributed-optimizer": True, "overlap-grad-reduce": True}
SHARDED |= {"overlap-param-gather": True, "ddp-bucket-size": 20000}
EXPERTS = SHARDED | {"expert-model-parallel-size": 2, "enable-expert-placement": True}
PIPELINE = {"pipeline-model-parallel-size": 2}
LAYOUTS = {
    "data": SHARDED,
    "sharded-weights": {"use-megatron-fsdp": True, "reset-bucket-group-order": True},
    "expert": EXPERTS | {"expert-placement-freq": 2},
    "swapped-experts": EXPERTS | {"expert-placement-freq": 2, "swap-optimizer": True},
    "replicas": EXPERTS | {"expert-placement-spare-slots": 1},
    "tensor": {"tensor-model-parallel-size": 2, "sequence-parallel": True},
    "context": {"context-parallel-size": 2, "expert-model-parallel-size": 2},
    "pipeline": PIPELINE,
    "interleaved": PIPELINE | {"num-layers-per-virtual-pipeline-stage": 1},
}
LORA = {"lora-target-modules": "all-linear", "lr": 0.01}
TUNING = {
    "sft": {"stage": "sft", "micro-batch-size": 2},
    "packed-lora": LORA | {"stage": "sft", "pack": True},
    "dpo": {"stage": "dpo", "lr": 1e-4},
    "dpo-with-lora": LORA | {"stage": "dpo", "lr": 1e-3, "lora-r": 4},
}


def tuning_job(kind, folder):
    text = CORPUS.read_text()
    keys = ["chosen", "rejected"] if TUNING[kind]["stage"] == "dpo" else ["completion"]
    with (folder / "data.jsonl").open("w") as file:
        for size in range(5, 55):
            answers = {key: text[100 * i + size :][:size] for i, key in enumerate(keys)}
            print(json.dumps({"prompt": text[:size]} | answers), file=file)
    return JOB | {"data-path": folder / "data.jsonl", "prompt-type": "empty"} | TUNING[kind]


def assert_same_job(actual, expected):
    """Up to bf16's rounding, which also changes some tokens' experts."""
    assert actual.column("lm_loss") == pytest.approx(expected.column("lm_loss"), rel=0.01)
    assert actual.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_as_on_the_cpus_reference_back_end(model):
    job = JOB | MODELS[model]
    assert_same_job(run(job), run(job | {"device": "cpu", "kernels": "reference"}))


@pytest.mark.parametrize("kind", TUNING)
def test_tuning_trains_as_on_the_cpus_reference_back_end(kind, tmp_path):
    job = tuning_job(kind, tmp_path)
    assert_same_job(run(job), run(job | {"device": "cpu", "kernels": "reference"}))


def test_a_skipped_step_is_passed_over_as_on_the_cpu():
    job = JOB | {"iterations-to-skip": 2}
    events = run(job)
    assert events.column("iteration") == ["1", "3", "4"]
    assert_same_job(events, run(job | {"device": "cpu", "kernels": "reference"}))


def test_the_reference_back_end_is_a_way_out():
    reference, fused = run(JOB | {"kernels": "reference"}), run(JOB)
    assert_same_job(reference, fused)
    assert reference.digest != fused.digest


def test_a_confined_job_resumes_with_its_dropout_masks(cluster, tmp_path):
    cluster.start_worker("--device", DEVICE, "--root", tmp_path, "--root", CORPUS.parent)
    job = JOB | {"attention-dropout": 0.5, "init-method-std": 0.1}
    whole = cluster.watch(cluster.submit(job))
    cluster.watch(cluster.submit(job | {"save": tmp_path / "saved", "exit-interval": 2}))
    rest = cluster.watch(cluster.submit(job | {"load": tmp_path / "saved"}))
    assert rest.column("lm_loss") == pytest.approx(whole.column("lm_loss")[2:], rel=5e-4)


def test_swapped_state_is_saved_and_resumed_and_leaves_the_device(tmp_path):
    job = JOB | {"hidden-size": 512, "swap-optimizer": True, "save": tmp_path, "load": tmp_path}
    whole = run(JOB | {"hidden-size": 512})
    first = run(job | {"exit-interval": 2})
    rest = run(job | {"async-save": True})
    losses = first.column("lm_loss") + rest.column("lm_loss")
    assert losses == pytest.approx(whole.column("lm_loss"), rel=5e-4)
    share = rest.memory("state_bytes") / whole.memory("state_bytes")
    assert share == pytest.approx(6 / 18 if DEVICE == "cuda" else 1, rel=0.05)


def test_the_estimate_bounds_the_peak_and_the_speed_is_reported(tmp_path):
    job = JOB | {"hidden-size": 256, "num-experts": 32, "moe-router-topk": 8, "train-iters": 2}
    job |= {"seq-length": 1024, "log-throughput": True, "profile": True}
    job |= {"profile-step-start": 1, "profile-step-end": 2, "profile-save-path": tmp_path}
    if DEVICE == "cuda":
        job |= {"hidden-size": 2048, "num-attention-heads": 16, "seq-length": 8192}
        job |= {"moe-ffn-hidden-size": 768, "global-batch-size": 1}
    events, plan = run(job), validate(job)["plan"]
    if DEVICE == "cuda":
        # The allocator's count lacks the CUDA context, for which the estimate allows 1 GiB.
        assert 0 < events.memory("peak_gpu_bytes") <= int(plan["gpu_memory"]["peak_bytes"]) - 2**30
        assert events.memory("peak_rss_bytes") <= int(plan["gpu_memory"]["host_bytes"])
    else:
        assert events.memory("peak_rss_bytes") <= int(plan["memory"]["peak_bytes"])

    hidden, length, ffn = job["hidden-size"], job["seq-length"], job["moe-ffn-hidden-size"]
    layer = 4 * hidden**2 + hidden * length + 8 * 3 * hidden * ffn
    per_token = 6 * (2 * layer + hidden * plan["args"]["padded_vocab_size"])
    step = events.of("step")[-1]
    flops = step["tflops_per_rank"] * 1e12 * step["seconds"]
    assert flops == pytest.approx(per_token * int(step["tokens"]))
    assert "(TFLOP/s/GPU): " in events.log
    (trace,) = tmp_path.glob("*.trace.json")
    spans = [span for span in json.loads(trace.read_text())["traceEvents"] if span["ph"] == "X"]
    assert {"attention", "product", "backward"} <= {span["name"] for span in spans}
    assert min(span["dur"] for span in spans) >= 0


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """On one GPU, NCCL takes two ranks only if it thinks that they are on two hosts."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.start_coordinator("--min-run-time", 0, "--resize-after", 0)
    for host in ("first", "second"):
        nccl = [f"NCCL_HOSTID={host}", "NCCL_NET=Socket", "NCCL_P2P_DISABLE=1"]
        nccl += ["NCCL_SHM_DISABLE=1", "NCCL_DEBUG=WARN"]
        cluster.start_worker("--device", DEVICE, "--slots", 1, prefix=["env", *nccl])
    yield cluster
    cluster.close()


@functools.cache
def on_one_rank():
    return run(JOB | {"num-layers": 4})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_ranks_train_the_job_of_one(two_workers, layout):
    job = JOB | {"num-layers": 4, "world-size": 2} | LAYOUTS[layout]
    job |= {"max-restarts": 0, "progress-timeout": 40 if DEVICE == "cuda" else 300}
    assert_same_job(two_workers.watch(two_workers.submit(job)), on_one_rank())


@pytest.mark.parametrize("layout", ["sharded-weights", "tensor"])
def test_several_ranks_train_with_muon_as_one_does(two_workers, layout):
    spread = JOB | MUON | {"world-size": 2, "max-restarts": 0} | LAYOUTS[layout]
    assert_same_job(two_workers.watch(two_workers.submit(spread)), run(JOB | MUON))


@pytest.mark.parametrize("layout", ["expert", "tensor", "pipeline"])
def test_several_ranks_tune_adapters_as_one_does(two_workers, layout, tmp_path):
    job = tuning_job("packed-lora", tmp_path)
    spread = job | {"world-size": 2, "max-restarts": 0} | LAYOUTS[layout]
    assert_same_job(two_workers.watch(two_workers.submit(spread)), run(job))


def test_several_ranks_are_preempted_and_shrink_and_grow_as_the_same_job(two_workers, tmp_path):
    cluster = two_workers
    job = JOB | EXPERTS | {"world-size": 2, "lr": 1e-4, "lr-decay-style": "constant"}
    job_id = cluster.submit(job | ENDLESS | {"min-world-size": 1, "save": tmp_path / "save"})
    cluster.wait_for_step(job_id)
    urgent = cluster.submit(JOB | ENDLESS | {"priority": 1})
    cluster.wait_for_step(job_id, attempt=2)
    cluster.call("cancel", urgent)
    cluster.wait_for_step(job_id, attempt=3)
    cluster.call("cancel", job_id)
    events = cluster.watch(job_id, status=1)
    starts = [state for state in events.of("state") if state["state"] == "JOB_STATE_RUNNING"]
    assert [(state["ranks"], state["preemptions"]) for state in starts] == [(2, 0), (1, 1), (2, 1)]
    unbroken = run(job | {"train-iters": len(events.of("step")), "device": "cpu"})
    assert events.column("lm_loss") == pytest.approx(unbroken.column("lm_loss"), rel=0.02)
