"""`ballast selftest`, and what `validate` says of a job on a GPU."""

import os
import shutil
import subprocess

from harness import BIN, MOE, TIMEOUT, ballast, json_lines, validate


def test_the_cpu_passes_every_check_and_leaves_nothing_behind(tmp_path):
    result = ballast("selftest", "--device=cpu", "--json", env={"TMPDIR": tmp_path})
    checks = {line["check"]: line for line in json_lines(result.stdout)}
    assert {"attention", "grouped-matmul", "adamw", "training", "resume"} <= set(checks)
    assert all(check["passed"] for check in checks.values())
    assert 0 < checks["training"]["error"] <= 1
    assert checks["resume"]["error"] == 0
    assert not os.listdir(tmp_path)


def test_a_missing_gpu_fails_with_its_cause():
    result = ballast(
        "selftest", "--device=cuda", "--json", status=1, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    (check,) = json_lines(result.stdout)
    assert (check["check"], check["passed"]) == ("device", False)
    assert "--device cpu" in check["message"]


def test_a_trainer_that_dies_fails_each_check_that_needs_it(tmp_path):
    shutil.copy(BIN / "ballast", tmp_path)
    (tmp_path / "ballast-trainer").write_text("#!/bin/sh\nkill -SEGV $$\n")
    (tmp_path / "ballast-trainer").chmod(0o755)
    command = [tmp_path / "ballast", "selftest", "--device=cpu"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    failed = [line.split()[0] for line in result.stdout.splitlines() if "FAILED" in line]
    assert failed == ["kernels", "training", "resume"]
    assert "--kernels reference" in result.stderr


def noted_flags(job):
    return [note["flags"][0] for note in validate(job)["diagnostics"] if note["severity"] == "NOTE"]


def test_validate_notes_what_a_gpu_does_differently():
    job = MOE | {"device": "cuda"}
    assert noted_flags(job) == ["attention-dropout", "bf16"]
    job |= {"attention-dropout": 0, "bf16": True}
    assert noted_flags(job) == ["disable-bias-linear"]
    assert noted_flags(job | {"disable-bias-linear": True}) == []
    assert noted_flags(MOE | {"device": "cpu"}) == []
    assert noted_flags(MOE | {"device": "cuda", "kernels": "reference"}) == ["kernels"]


def test_the_estimate_for_a_gpu_has_its_context_nccl_and_pinned_memory(tmp_path):
    job = MOE | {"device": "cuda", "hidden-size": 1024, "moe-ffn-hidden-size": 1024}
    plan = validate(job)["plan"]
    alone = {key: int(value) for key, value in plan["gpu_memory"].items() if key.endswith("bytes")}
    assert alone["state_bytes"] == int(plan["memory"]["state_bytes"])
    assert alone["peak_bytes"] > alone["state_bytes"] + 2**30

    saving = validate(job | {"save": tmp_path / "saved"})["plan"]["gpu_memory"]
    assert int(saving["peak_bytes"]) == alone["peak_bytes"]
    assert int(saving["host_bytes"]) >= alone["host_bytes"] + 12 * int(plan["parameters"])
    two = validate(job | {"world-size": 2})["plan"]["gpu_memory"]
    assert int(two["peak_bytes"]) > alone["peak_bytes"] + 400 * 2**20

    assert validate(job | {"memory-per-rank": alone["peak_bytes"]})["valid"]
    refusal = validate(job | {"memory-per-rank": alone["peak_bytes"] - 1}, status=2)
    assert "does not fit in GPU memory" in refusal["diagnostics"][0]["message"]
    assert "gpu_memory" not in validate(job | {"device": "cpu"})["plan"]
