"""How the profiler's flags reach the plan."""

import json

import pytest
from harness import BIN, DENSE, ballast, flags

JOB = DENSE | {"world-size": 4, "train-iters": 20}


def profiler_patch(*words):
    plan = json.loads(ballast("validate", *words, *flags(JOB), "--json").stdout)["plan"]
    (patch,) = [patch["timeline"] for patch in plan["patches"] if "timeline" in patch]
    return patch


@pytest.mark.parametrize("ranks", ["0 2", "0,2", "'[0, 2]'"])
def test_a_script_and_its_conversion_record_the_same_ranks(tmp_path, ranks):
    script, converted = tmp_path / "train.sh", tmp_path / "job.yaml"
    script.write_text(
        f"torchrun --nproc_per_node 4 pretrain_gpt.py --profile --profile-ranks {ranks} "
        "--profile-step-start 4 --profile-step-end 6 --profile-save-path $UNSET --lr 1e-3\n"
    )
    converted.write_text(ballast("convert", script, "--workdir", "/w").stdout)
    expected = {"folder": "/w/profile_dir", "first_step": "5", "last_step": "6", "ranks": [0, 2]}
    assert profiler_patch(script, "--workdir", "/w") == expected
    assert profiler_patch(converted) == expected


def test_a_folder_outside_the_roots_is_only_a_warning(cluster, tmp_path):
    cluster.start_worker("--root", tmp_path, "--trainer", BIN / "stand_in_trainer")
    job = DENSE | {"mock-data": True, "profile": True, "profile-step-start": 1}
    del job["data-path"]
    outside = cluster.watch(cluster.submit(job | {"profile-save-path": tmp_path.parent / "other"}))
    assert "leads outside the worker's --root" in outside.log
    inside = cluster.watch(cluster.submit(job | {"profile-save-path": tmp_path / "traces"}))
    assert "--root" not in inside.log
