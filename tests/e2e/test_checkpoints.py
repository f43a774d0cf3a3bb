"""Saving and loading, through `ballast run` and `ballast inspect`."""

import functools
import json
import shutil

import numpy as np
import pytest
from harness import DENSE, MOE, ROOT, SPREAD, ballast, flags, inspect, run, saved_steps, validate
from saved_tensors import same_tensors, tensors

PLACEMENT = {"enable-expert-placement": True, "expert-placement-freq": 5}
LOSSLESS = PLACEMENT | {"reuse-fp32-param": True, "recompute-activation-function": True}
LOSSLESS |= {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}
LOSSLESS |= {"reset-bucket-group-order": True}
EXPERT_BIAS = {"moe-router-score-function": "sigmoid", "moe-router-enable-expert-bias": True}
# Dropout is on. At this width, 8-bit blocks straddle the gate and up matrices.
JOB = SPREAD | {"bf16": True, "train-iters": 20, "lr-warmup-iters": 3, "moe-ffn-hidden-size": 37}
TP_AND_PP = {"world-size": 4, "tensor-model-parallel-size": 2, "sequence-parallel": True}
TP_AND_PP |= {"pipeline-model-parallel-size": 2, "async-save": True}
EXACT = {
    "dense fp32": DENSE | {"train-iters": 20},
    "every feature": JOB | LOSSLESS | EXPERT_BIAS | {"world-size": 4, "async-save": True},
    "expert replicas": JOB | LOSSLESS | {"expert-placement-spare-slots": 1},
    "8 bits": JOB
    | LOSSLESS
    | {"world-size": 4, "quant-states": "fp8", "grad-reduce-in-bf16": True},
    "TP, SP, PP and EP, 8 bits": JOB | LOSSLESS | EXPERT_BIAS | TP_AND_PP | {"quant-states": "fp8"},
    "bf16 moments": JOB | {"exp-avg-dtype": "bf16", "exp-avg-sq-dtype": "bf16", "async-save": True},
    "EMA, unsharded": JOB
    | {"optimizer-selection": "fused_ema_adamw", "use-distributed-optimizer": False},
}


def in_place(folder):
    return {"save": folder, "load": folder}


def refusal(job):
    return ballast("run", *flags(job), status=2).stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", EXACT)
def test_ten_steps_and_ten_more_are_twenty(name, tmp_path):
    whole = run(EXACT[name] | {"save": tmp_path / "whole"})
    job = EXACT[name] | in_place(tmp_path / "parts") | {"exit-interval": 10}
    first, second = run(job), run(job)
    assert "starts fresh" in first.log
    assert first.reason == "Stopped at step 10 of 20 for --exit-interval 10."
    assert second.column("iteration")[0] == "11"
    for field in ("lm_loss", "grad_norm", "learning_rate", "expert_imbalance", "rank_tokens"):
        assert first.column(field) + second.column(field) == whole.column(field)
    assert second.digest == whole.digest == inspect(tmp_path / "parts")["weights_digest"]
    for file in (tmp_path / "whole/iter_0000020").glob("*.safetensors"):
        assert file.read_bytes() == (tmp_path / "parts/iter_0000020" / file.name).read_bytes()


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """Steps 6 and 12 of a job on four ranks with EP 2, reuse and moved experts."""
    folder = tmp_path_factory.mktemp("moved")
    job = JOB | EXPERT_BIAS | LOSSLESS | {"world-size": 4, "exit-interval": 12}
    events = run(job | {"save": folder, "save-interval": 6})
    assert sum(plan["experts_moved"] for plan in events.of("placement")) > 0
    return folder, events


@pytest.fixture
def copy_of_moved(moved, tmp_path):
    return shutil.copytree(moved[0], tmp_path / "copy")


@pytest.mark.parametrize(
    ("world", "expert_ranks", "features"),
    [
        (1, 1, {}),
        (1, 1, {"reuse-fp32-param": True}),
        (2, 1, {"use-distributed-optimizer": False, "bf16": False}),
        (2, 2, LOSSLESS),
        (4, 2, {}),
        (4, 4, LOSSLESS),
    ],
)
def test_a_checkpoint_opens_on_any_layout(moved, tmp_path, world, expert_ranks, features):
    folder, saver = moved
    job = JOB | EXPERT_BIAS | features | {"world-size": world, "train-iters": 12}
    job |= {"expert-model-parallel-size": expert_ranks, "load": folder, "save": tmp_path}
    assert run(job).digest == saver.digest
    assert same_tensors(tmp_path / "iter_0000012", folder / "iter_0000012")


@pytest.mark.parametrize(("world", "expert_ranks"), [(1, 1), (4, 4)])
def test_the_next_loss_agrees_on_another_layout(tmp_path, world, expert_ranks):
    whole = run(SPREAD | {"save": tmp_path, "save-interval": 3})
    layout = {"world-size": world, "expert-model-parallel-size": expert_ranks}
    rest = run(SPREAD | layout | {"load": tmp_path / "iter_0000003"})
    assert rest.column("lm_loss") == pytest.approx(whole.column("lm_loss")[3:], rel=1e-5)


def test_moments_change_their_format_on_loading(moved, tmp_path):
    job = JOB | EXPERT_BIAS | {"train-iters": 12}
    run(job | {"load": moved[0], "save": tmp_path / "narrow", "quant-states": "fp8"})
    run(job | {"load": tmp_path / "narrow", "save": tmp_path / "wide"})
    exact, rounded = tensors(moved[0] / "iter_0000012"), tensors(tmp_path / "wide/iter_0000012")
    for kind in ("exp_avg", "exp_avg_sq"):
        name = f"{kind}/layers.0.attention.value.weight"
        floor = 1e-4 * np.abs(exact[name]).max()
        np.testing.assert_allclose(rounded[name], exact[name], rtol=1 / 16, atol=floor)
    assert inspect(tmp_path / "narrow")["weights_digest"] == moved[1].digest


def test_a_checkpoint_is_laid_out_as_megatrons_users_expect(moved):
    folder, events = moved
    names = {"iter_0000006", "iter_0000012", "latest_checkpointed_iteration.txt"}
    assert {path.name for path in folder.iterdir()} == names
    assert (folder / "latest_checkpointed_iteration.txt").read_text() == "12"
    paths = [str(folder / f"iter_{step:07}") for step in (6, 12)]
    assert [event["path"] for event in events.of("checkpoint")] == paths
    held = tensors(folder / "iter_0000012")
    biases = [held.pop(f"master/layers.{layer}.router.expert_bias") for layer in (0, 1)]
    assert all(0 < np.abs(bias).max() < 0.0121 for bias in biases)
    masters = sum(values.size for name, values in held.items() if name.startswith("master/"))
    assert masters == int(inspect(folder)["parameters"]) == sum(map(len, held.values())) / 3
    assert "whole, format 1" in ballast("inspect", folder / "iter_0000006").stdout


def flip_a_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "short": ("rank_00002.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-1])),
    "data": ("rank_00003.optimizer.safetensors", functools.partial(flip_a_bit, offset=-9)),
    "header": ("rank_00000.safetensors", functools.partial(flip_a_bit, offset=99)),
    "gone": ("rank_00001.safetensors", lambda path: path.unlink()),
    "manifest": ("manifest.json", functools.partial(flip_a_bit, offset=150)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_passed_over(moved, copy_of_moved, kind):
    name, damage = DAMAGE[kind]
    damage(copy_of_moved / "iter_0000012" / name)
    assert f"iter_0000012/{name}" in ballast("inspect", copy_of_moved, status=2).stderr
    job = JOB | EXPERT_BIAS | {"world-size": 4, "exit-interval": 12}
    events = run(job | in_place(copy_of_moved))
    assert f"iter_0000012/{name}" in events.log
    assert events.column("iteration")[0] == "7"
    assert events.digest == moved[1].digest == inspect(copy_of_moved)["weights_digest"]
    assert len(list(copy_of_moved.glob("iter_0000012.damaged-*"))) == 1


def test_a_job_whose_checkpoints_are_all_damaged_fails_and_changes_none(copy_of_moved):
    for file in copy_of_moved.glob("iter_*/rank_00001.safetensors"):
        flip_a_bit(file, -1)
    before = contents(copy_of_moved)
    events = run(JOB | EXPERT_BIAS | in_place(copy_of_moved), status=1)
    assert "Every checkpoint" in events.reason
    assert events.of("step") == []
    assert before.items() <= contents(copy_of_moved).items()


def test_another_model_or_schedule_is_refused_with_both_values(moved):
    job = JOB | EXPERT_BIAS | {"load": moved[0]}
    errors = refusal(job | {"num-layers": 3, "moe-router-topk": 3, "lr": 0.01, "train-iters": 30})
    assert "--num-layers is 3, and the checkpoint has 2." in errors
    assert "--moe-router-topk is 3, and the checkpoint has 2." in errors
    assert "--lr is 0.01, and the checkpoint has 0.003." in errors
    assert "--lr-decay-iters is 30 (240 samples), and the checkpoint has 20 (160 samples)" in errors

    job |= {"lr": 0.01, "exit-interval": 13}
    for flag, peak in [("override", 0.01), ("use-checkpoint", 0.003)]:
        events = run(job | {f"{flag}-opt_param-scheduler": True})
        assert events.column("learning_rate") == [pytest.approx(peak * (1 - 9 / 17))]


def test_raising_train_iters_keeps_the_samples_and_the_placement(tmp_path):
    job = JOB | PLACEMENT | {"lr-decay-style": "constant", "expert-placement-spare-slots": 1}
    run(job | {"train-iters": 10, "save": tmp_path})
    assert run(job | in_place(tmp_path)).digest == run(job).digest


def test_finetune_takes_the_weights_alone_and_no_load_optim_the_step_too(moved, tmp_path):
    job = JOB | EXPERT_BIAS | {"load": moved[0], "moe-router-bias-update-rate": 0}
    still = run(job | {"finetune": True, "lr": 0, "train-iters": 4, "save": tmp_path / "still"})
    assert still.column("iteration") == ["1", "2", "3", "4"]
    assert still.digest == moved[1].digest

    fresh = run(job | {"no-load-optim": True, "exit-interval": 13, "save": tmp_path / "fresh"})
    assert fresh.column("iteration") == ["13"]
    held = tensors(tmp_path / "fresh/iter_0000013")
    first, second = (held[f"{kind}/final_norm.weight"] for kind in ("exp_avg", "exp_avg_sq"))
    np.testing.assert_allclose((first / 0.1) ** 2, second / 0.001, rtol=1e-3)  # One gradient each.


def test_no_save_optim_keeps_the_state_that_an_unfinished_job_needs(tmp_path):
    job = MOE | in_place(tmp_path) | {"no-save-optim": True, "save-interval": 2}

    def have_state():
        return [inspect(path)["has_optimizer_state"] for path in sorted(tmp_path.glob("iter_*"))]

    run(job | {"exit-interval": 4})
    assert have_state() == [False, True]
    assert run(job).digest == run(MOE).digest
    assert have_state() == [False, False, False]
    assert list(tmp_path.rglob("*.optimizer.*")) == []
    assert "Add --no-load-optim" in refusal(job | {"train-iters": 9, "lr-decay-iters": 6})


def test_clocks_save_and_end_a_job_and_old_checkpoints_are_pruned(tmp_path):
    job = SPREAD | {"train-iters": 10**6, "save": tmp_path, "keep-checkpoints": 2}
    events = run(job | {"save-interval-minutes": 1e-6, "exit-duration-in-mins": 0.06})
    assert "for --exit-duration-in-mins 0.06" in events.reason
    last = int(events.column("iteration")[-1])
    assert saved_steps(tmp_path) == [int(e["iteration"]) for e in events.of("checkpoint")][-2:]
    assert saved_steps(tmp_path)[-1] == last
    assert last == 1 or len(events.of("checkpoint")) > 1


def test_a_new_job_never_overwrites_another_runs_checkpoints(moved, copy_of_moved, tmp_path):
    before = contents(copy_of_moved)
    (tmp_path / "link").symlink_to(copy_of_moved)
    job = JOB | EXPERT_BIAS | {"save": tmp_path / "link"}
    for changes in (
        {},
        {"load": moved[0]},
        {"load": copy_of_moved, "finetune": True},
    ):
        assert "holds another run's checkpoints, up to iter_0000012" in refusal(job | changes)
    assert contents(copy_of_moved) == before


def test_an_edited_tracker_picks_an_earlier_checkpoint(copy_of_moved):
    (copy_of_moved / "latest_checkpointed_iteration.txt").write_bytes(b"\xef\xbb\xbf 6\r\n")
    events = run(JOB | EXPERT_BIAS | {"load": copy_of_moved, "exit-interval": 7})
    assert events.column("iteration") == ["7"]


def test_an_empty_load_fails_unless_it_is_the_save_folder(tmp_path):
    assert "holds no checkpoint" in refusal(DENSE | {"load": tmp_path, "save": tmp_path / "new"})
    assert "does not exist" in refusal(DENSE | {"load": tmp_path / "absent"})
    insisting = in_place(tmp_path) | {"exit-on-missing-checkpoint": True}
    assert "should hold a checkpoint" in refusal(DENSE | insisting)
    assert validate(DENSE | {"load": tmp_path / "absent"})["valid"]  # The workers may have it.


@pytest.mark.parametrize(
    "file", ["iter_0000010/mp_rank_00/model_optim_rng.pt", "release/.metadata"]
)
def test_megatrons_damaged_checkpoint_is_named_and_never_touched(tmp_path, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_bytes(b"PK")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text(
        "10" if file.startswith("iter") else "release"
    )
    before = sorted(tmp_path.rglob("*"))
    for job in ({"save": tmp_path}, in_place(tmp_path)):
        assert "give --save a new one" in refusal(DENSE | job)
    assert file in refusal(DENSE | {"load": tmp_path})
    assert file in ballast("inspect", tmp_path, status=2).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_the_estimate_has_the_copy_of_an_asynchronous_save(tmp_path):
    job = DENSE | {"hidden-size": 768, "train-iters": 2, "save-interval": 1, "bf16": True}
    waiting = run(job | {"save": tmp_path / "sync"})
    job |= {"save": tmp_path / "async", "async-save": True}
    memory, events = validate(job)["plan"]["memory"], run(job)
    copy = events.memory("peak_rss_bytes") - waiting.memory("peak_rss_bytes")
    assert copy == pytest.approx(int(memory["checkpoint_bytes"]), rel=0.1)
    assert events.memory("peak_rss_bytes") <= int(memory["peak_bytes"])
    assert same_tensors(tmp_path / "async/iter_0000001", tmp_path / "sync/iter_0000001")


@pytest.mark.parametrize("version", ["1", "2", "2_with_tokenizer", "3", "4"])
def test_the_sample_of_each_format_opens_and_goes_on_as_it_did(version):
    sample = ROOT / f"tests/fixtures/stored/checkpoint_{version}"
    expected = json.loads((sample / "expected.json").read_text())
    assert inspect(sample)["weights_digest"] == expected["weights_digest"]
    events = run(expected["job"] | {"load": sample})
    assert events.column("lm_loss") == pytest.approx(expected["next_losses"], rel=1e-4)
