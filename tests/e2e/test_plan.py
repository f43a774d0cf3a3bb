"""`ballast plan`: `validate` accepts what it lists, and each layout trains the same job."""

import json
import re
import shlex

import pytest
from harness import DENSE, MOE, ROOT, Events, ballast, flags, json_lines, run, validate, wait_for

# The keys that are left out have DeepSeek-V3's values in transformers too.
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "torch_dtype": "bfloat16",
    "max_position_embeddings": 163840,
    "num_nextn_predict_layers": 1,
    "quantization_config": {"quant_method": "fp8"},
}
QWEN = {
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 384,
    "max_position_embeddings": 32,
}
EVERY = ["--top", 1000, "--variants", 1000]
MEDIUM = DENSE | {"hidden-size": 512, "num-layers": 4, "bf16": True, "world-size": 2}
TANGLED = MOE | {"num-layers": 6, "world-size": 4, "bf16": True, "enable-zero3": True}
TANGLED |= {"pipeline-model-parallel-size": 2, "decoder-first-pipeline-num-layers": 2}
TANGLED |= {"tensor-model-parallel-size": 2, "sequence-parallel": True}
TANGLED |= {"recompute-granularity": "full", "recompute-method": "uniform"}
TANGLED |= {"recompute-num-layers": 1, "param-gather-budget": "1MiB", "ddp-bucket-size": 1000}


def plan(*words):
    return json_lines(ballast("plan", *words, "--json").stdout)


def check_listed(job, layouts, memory="memory"):
    """Returns the plan that `validate` makes of each layout."""
    assert layouts
    seconds = [layout["step_seconds"] for layout in layouts]
    assert seconds == sorted(seconds)
    plans = []
    for layout in layouts:
        made = json.loads(ballast("validate", *job, *layout["flags"], "--json").stdout)["plan"]
        assert made[memory]["peak_bytes"] == layout["peak_bytes"]
        for kind in ("tensor", "pipeline", "expert"):
            assert made["args"][f"{kind}_model_parallel_size"] == layout[f"{kind}_parallel"]
        assert sum(layout["seconds"].values()) == pytest.approx(layout["step_seconds"])
        plans.append(made)
    return plans


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


# The first is as in its report. A module has a layer of 11.5 B, and a projection of 0.1 B.
@pytest.mark.parametrize(("extra", "parameters"), [(["--mtp-num-layers", 0], 671e9), ([], 682.6e9)])
def test_deepseek_v3_on_2048_gpus_needs_only_its_config(extra, parameters, tmp_path):
    job = [write_config(tmp_path, DEEPSEEK_V3), "--world-size", 2048, "--device", "cuda"]
    job += ["--memory-per-rank", "80GiB", *extra]
    result = ballast("plan", *job, "--json")
    assert "have not been measured" in result.stderr
    assert "limit on its work" not in result.stderr
    layouts = json_lines(result.stdout)
    for made in check_listed(job, layouts, "gpu_memory"):
        assert int(made["parameters"]) == pytest.approx(parameters, rel=1e-3)
        assert made["args"]["bf16"]
    # The report counts 37 B active parameters, and no rank is faster than --tflops.
    least = 6 * 36e9 * layouts[0]["global_batch_size"] * 4096 / (2048 * 600e12)
    assert least < layouts[0]["step_seconds"] < 4 * least


@pytest.mark.parametrize("form", ["flags", "file", "script"])
def test_the_flags_replace_the_jobs_own_layout_and_nothing_else(form, tmp_path):
    job = flags(TANGLED)
    if form == "file":
        job = [tmp_path / "job.json"]
        job[0].write_text(json.dumps(TANGLED, default=str))
    elif form == "script":
        words = shlex.join(job)
        job = [tmp_path / "job.sh"]
        job[0].write_text(f"torchrun --nproc_per_node 4 pretrain_gpt.py {words}\n")
    roles = {
        line["flag"]: line.get("role") for line in json_lines(ballast("flags", "--json").stdout)
    }

    def deciding(args):
        free = {"micro_batch_size", "expert_model_parallel_size"}
        return {
            name: value
            for name, value in args.items()
            if roles[name.replace("_", "-")] != "ROLE_EXECUTION" and name not in free
        }

    layouts = plan(*job, "--variants", 2)
    assert len({(one["tensor_parallel"], one["pipeline_parallel"]) for one in layouts}) >= 5
    own = deciding(validate(TANGLED)["plan"]["args"])
    for made in check_listed(job, layouts):
        assert deciding(made["args"]) == own
        assert "recompute_granularity" not in made["args"]
        assert not made["args"].get("enable_zero3")


def test_each_kind_of_layout_trains_the_same_job():
    job = MOE | {"num-layers": 3, "train-iters": 3, "moe-aux-loss-coeff": 0.01}
    expected = run(job)
    words = flags(job | {"world-size": 2})
    kinds = {
        (one["tensor_parallel"], one["pipeline_parallel"], one["zero_stage"]): one["flags"]
        for one in plan(*words, *EVERY)
    }
    assert {(1, 1, stage) for stage in range(4)} <= set(kinds)
    assert {(2, 1), (1, 2)} <= {kind[:2] for kind in kinds}
    for layout in kinds.values():
        events = Events(ballast("run", *words, *layout, "--json").stdout)
        for field in ("lm_loss", "aux_loss", "grad_norm"):
            assert events.column(field) == pytest.approx(expected.column(field), rel=1e-4), layout


def test_a_model_without_weights_may_be_the_job_or_what_it_loads(tmp_path):
    config = write_config(tmp_path, QWEN)
    attention = 64 * 16 * (4 + 2 + 2 + 4) + 2 * 16
    parameters = 2 * (attention + 3 * 64 * 96 + 2 * 64) + 2 * 384 * 64 + 64
    for source in ([config], [tmp_path], ["--load", tmp_path]):
        job = [*source, "--world-size", 2]
        for made in check_listed(job, plan(*job, "--top", 2)):
            assert int(made["parameters"]) == parameters
            assert made["args"]["seq_length"] == 32
    # Training from random weights is never what a bare --load means.
    job = [word for word in plan("--load", tmp_path)[0]["flags"] if "missing" not in word]
    assert "safetensors" in ballast("run", "--load", tmp_path, *job, status=2).stderr


def test_a_damaged_config_is_not_taken_for_a_job_file(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN)[:-1] + ",}")
    assert "fetch it again" in ballast("plan", tmp_path / "config.json", status=2).stderr


def test_each_assumption_is_printed_and_a_flag_changes_it():
    job = [*flags(MEDIUM | {"num-experts": 2, "device": "cuda"}), "--optimizer-cpu-offload"]
    text = ballast("plan", *job).stdout
    printed = next(line for line in text.splitlines() if "They assume" in line).split(": ")[1]
    help_text = ballast("plan", "--help").stdout.partition("--tflops")[2].partition("--json")[0]
    assert set(re.findall(r"^  (--\S+)", help_text, re.M)) | {"--tflops"} == set(
        printed.split()[::2]
    )
    assert plan(*job, *printed.split()) == plan(*job)

    job = flags(MEDIUM)
    assert plan(*job)[0]["pipeline_parallel"] == 1
    # Over a slow link a pipeline wins, since it sends a few activations and no layer's gradient.
    for slow in (
        ["--intra-node-bandwidth", 1e-3],
        ["--ranks-per-node=1", "--inter-node-bandwidth=1e-3"],
    ):
        assert plan(*job, *slow)[0]["pipeline_parallel"] == 2


def test_keep_holds_a_size():
    job = flags(MEDIUM | {"tensor-model-parallel-size": 2})
    layouts = plan(*job, *EVERY, "--keep", "tensor-model-parallel-size", "micro-batch-size")
    assert {(one["tensor_parallel"], one["micro_batch_size"]) for one in layouts} == {(2, 2)}


def test_when_nothing_fits_it_names_the_smallest_peak():
    job = flags(MEDIUM)
    result = ballast("plan", *job, "--memory-per-rank", "100MiB", "--json", status=2)
    assert result.stdout == ""
    size, words = re.search(
        r"smallest peak found is (\S+) MiB, with (.*?)\. ", result.stderr
    ).groups()
    reply = json.loads(ballast("validate", *job, *words.split(), "--json").stdout)
    peak = int(reply["plan"]["memory"]["peak_bytes"])
    assert peak / 2**20 == pytest.approx(float(size), abs=0.01)
    assert "--quant-states fp8" in result.stderr
    assert plan(*job, "--memory-per-rank", peak)
    ballast("plan", *job, "--memory-per-rank", peak - 1, status=2)


def test_a_job_that_does_not_fit_is_advised_the_first_layout(cluster):
    job = MEDIUM | {"train-iters": 1}
    limit = int(validate(job)["plan"]["memory"]["peak_bytes"]) * 4 // 5
    words = [*flags(job), "--memory-per-rank", limit]
    best = plan(*words)[0]["flags"]
    advice = f": {' '.join(best)}."
    assert advice in ballast("validate", *words, status=2).stdout
    assert advice in ballast("run", *words, status=2).stderr

    cluster.start_worker("--slots", 2, "--memory", 2 * limit)
    waiting = cluster.submit(job)
    wait_for(lambda: advice in cluster.status(waiting)["reason"], "the advice")
    advised = cluster.call("submit", *flags(job), *best)[0]["job_id"]
    assert cluster.watch(advised).states[-1] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--num-layers is required"),
        (flags(DENSE | {"world-size": 7}), "No layout of 7 ranks divides this job"),
        (flags(DENSE | {"world-size": 10**6}), "--world-size"),
        (flags(DENSE | {"tflops": 0}), "--tflops"),
        (flags(DENSE | {"keep": "everything"}), "micro-batch-size"),
        (flags(DENSE | {"tokenizer-model": "/no/such/file"}), "Add --vocab-size"),
        (["--load", "/no/such/folder"], "not on this machine"),
        ([ROOT / "examples"], "Is a directory"),
    ],
)
def test_a_refusal_names_its_cause(words, message):
    result = ballast("plan", *words, status=2)
    assert message in result.stderr
    assert result.stdout == ""
