"""A resume is the same job, or says how it differs."""

import json
import shutil
import signal

import pytest
from harness import (
    CORPUS,
    DENSE,
    ENDLESS,
    MOE,
    ROOT,
    ballast,
    flags,
    inspect,
    json_lines,
    run,
    saved_steps,
    validate,
    wait_for,
)
from tiny_tokenizers import byte_tokenizer

JOB = DENSE | {"train-iters": 8, "save-interval": 2}


def said(report, severity):
    return [one["message"] for one in report["diagnostics"] if one["severity"] == severity]


def warnings(job):
    return [text for text in said(validate(job), "WARNING") if "never saves" not in text]


def errors(job):
    return " ".join(said(validate(job, status=2), "ERROR"))


@pytest.fixture(scope="module")
def whole():
    return run(JOB)


@pytest.fixture(scope="module")
def first_six(tmp_path_factory):
    folder = tmp_path_factory.mktemp("six")
    run(JOB | {"save": folder, "exit-interval": 6})
    return folder


@pytest.fixture
def folder(first_six, tmp_path):
    """Steps 2, 4 and 6."""
    return shutil.copytree(first_six, tmp_path / "save")


@pytest.mark.parametrize("way", ["tracker", "ckpt-step", "iter_ folder"])
def test_a_job_goes_back_to_an_earlier_step_and_sets_the_later_ones_aside(folder, whole, way):
    job = JOB | {"save": folder, "load": folder, "keep-checkpoints": 3, "exit-interval": 3}
    if way == "tracker":
        (folder / "latest_checkpointed_iteration.txt").write_text("2\n")
    else:
        job |= {"ckpt-step": 2} if way == "ckpt-step" else {"load": folder / "iter_0000002"}
    events = run(job)
    assert events.column("lm_loss") == whole.column("lm_loss")[2:3]
    assert saved_steps(folder) == [2, 3]
    aside = sorted(folder.glob("iter_*.set-aside-*"))
    assert [inspect(path)["iteration"] for path in aside] == ["4", "6"]

    # The same command, as a requeued job runs it, does not go back again.
    job["keep-checkpoints"] = 9
    assert run(job).column("iteration") == ["4", "5", "6"]
    if way != "tracker":
        assert run(job | {"clip-grad": 2}).column("iteration") == ["3"]


def test_a_step_that_is_not_there_is_refused_with_those_that_are(folder):
    assert "6, 4, 2" in errors(JOB | {"load": folder, "save": folder, "ckpt-step": 3})


def test_a_resume_on_other_ranks_keeps_the_batch(tmp_path):
    job = {flag: value for flag, value in JOB.items() if flag != "global-batch-size"}
    job |= {"save": tmp_path, "load": tmp_path, "exit-interval": 4}
    first, second = run(job | {"world-size": 2}), run(job)
    assert set(first.column("tokens")) == set(second.column("tokens")) == {str(2 * 2 * 16)}


@pytest.mark.parametrize("lengths", ["samples", "the checkpoint's"])
def test_counts_of_samples_come_out_right_under_another_batch(tmp_path, lengths):
    job = {flag: value for flag, value in JOB.items() if flag != "train-iters"}
    job |= {"save": tmp_path, "load": tmp_path, "lr": 0.008}
    job |= {"train-samples": 64} if lengths == "samples" else {"train-iters": 8}
    run(job | {"exit-interval": 2})
    job |= {"global-batch-size": 12}
    if lengths != "samples":
        job |= {"train-iters": 6, "use-checkpoint-opt_param-scheduler": True}
    assert any("--global-batch-size is 12, and the checkpoint has 8" in w for w in warnings(job))
    rates = [0.008 * (1 - samples / 64) for samples in (16, 28, 40, 52)]
    assert run(job).column("learning_rate") == pytest.approx(rates)
    assert inspect(tmp_path)["consumed_samples"] == "64"


def test_no_load_optim_begins_the_schedule_again(first_six):
    job = JOB | {"load": first_six, "no-load-optim": True, "lr": 0.004, "lr-warmup-iters": 4}
    events = run(job)
    assert events.column("iteration") == ["7", "8"]
    assert events.column("learning_rate") == [0, pytest.approx(0.001)]


def test_another_tokenizer_of_the_same_size_is_refused_and_a_moved_one_is_not(tmp_path):
    path = tmp_path / "tokenizer.json"
    byte_tokenizer().save(str(path))
    job = JOB | {"tokenizer-model": path, "save": tmp_path / "save", "load": tmp_path / "save"}
    run(job | {"exit-interval": 2})
    byte_tokenizer().save(str(moved := tmp_path / "moved.json"), pretty=False)
    assert warnings(job | {"tokenizer-model": moved}) == []
    byte_tokenizer(swapped="ab").save(str(path))
    assert "id 97 is 'b', and was 'a'" in errors(job)
    byte_tokenizer(adds_start=True).save(str(path))
    assert "other tokens around a text" in errors(job)


@pytest.mark.parametrize("indexed", [False, True])
def test_data_that_was_replaced_or_cut_is_warned_of(tmp_path, indexed):
    corpus = tmp_path / "corpus.txt"

    def write(text):
        corpus.write_bytes(text.encode())
        if indexed:
            ballast("preprocess", "--input", corpus, "--output-prefix", tmp_path / "c")

    text = CORPUS.read_text()
    write(text)
    job = JOB | {"data-path": tmp_path / "c_text_document" if indexed else corpus}
    job |= {"save": tmp_path / "save", "load": tmp_path / "save"}
    run(job | {"exit-interval": 2})
    write("\ufeff" + text.replace("\n", "\r\n"))
    assert warnings(job) == []
    for other in (text[:-100], text.replace("ship", "boat", 1)):
        write(other)
        assert ["has changed since the checkpoint" in w for w in warnings(job)] == [True]


def test_a_restart_warns_of_other_data_and_refuses_another_tokenizer(cluster, tmp_path):
    worker = cluster.start_worker()
    corpus, tokenizer = shutil.copy(CORPUS, tmp_path), tmp_path / "tokenizer.json"
    byte_tokenizer().save(str(tokenizer))
    job = JOB | ENDLESS | {"data-path": corpus, "tokenizer-model": tokenizer}
    job_id = cluster.submit(job | {"save": tmp_path / "save", "keep-checkpoints": 1})
    wait_for(lambda: int(cluster.status(job_id)["checkpoint_iteration"]), "a checkpoint")
    with open(corpus, "a") as file:
        file.write("One more line.")
    worker.kill_trainers(signal.SIGKILL)
    cluster.wait_for_step(job_id, attempt=2)
    assert "has changed since the checkpoint" in cluster.command("logs", job_id).stdout
    byte_tokenizer(swapped="ab").save(str(tokenizer))
    worker.kill_trainers(signal.SIGKILL)
    assert "id 97 is 'b', and was 'a'" in cluster.watch(job_id, status=1).reason


def other_value(flag, saved):
    """Another value that the flag may have."""
    if flag["takes"] == "":
        return not saved
    if "|" in flag["takes"]:
        return next(choice for choice in flag["takes"].split("|") if choice != saved)
    if flag["takes"] == "PATH":
        return ROOT / "README.md"
    if flag["takes"] == "TEXT":
        return {"split": "9,1", "moe-layer-freq": "[0,1]"}.get(flag["flag"], "1")
    if flag["takes"] == "INT":
        return 2 * int(saved or 1)
    return float(saved) / 2 if saved else 0.5


def test_each_flag_that_changes_on_a_resume_is_refused_or_named_unless_it_only_runs_the_job(
    tmp_path,
):
    # In this job nearly every flag has an effect. The others are warned of as having none.
    job = MOE | {"save": tmp_path, "load": tmp_path, "save-interval": 2, "lr-warmup-iters": 1}
    job |= {"moe-layer-freq": "[1,0]", "group-query-attention": True, "disable-bias-linear": True}
    run(job | {"exit-interval": 2})
    saved = inspect(tmp_path)["args"]
    assert warnings(job) == []
    declared = json_lines(ballast("flags", "--json").stdout)
    changed = [flag for flag in declared if flag["role"] not in ("", "ROLE_EXECUTION")]
    assert len(changed) > 100
    silent = []
    for flag in changed:
        name = flag["flag"]
        value = other_value(flag, saved.get(name.replace("-", "_")))
        if name == "semantics-version":
            value = 1
        words = ["validate", *flags(job | {name: value}), "--json"]
        report = json.loads(ballast(*words, status=None).stdout)
        named = [one for one in report["diagnostics"] if name in one["flags"]]
        if report["valid"] and not any(one["severity"] == "WARNING" for one in named):
            silent.append(name)
    assert silent == []


@pytest.mark.parametrize("upstreams", [False, True])
def test_one_fine_tuning_command_can_be_run_again_and_again(first_six, tmp_path, upstreams):
    model, save = tmp_path / "model", tmp_path / "save"
    ballast("export", first_six, "--out", model)
    job = {"seq-length": 16, "micro-batch-size": 2, "train-iters": 6, "lr": 1e-3}
    job |= {"data-path": CORPUS, "threads-per-rank": 1}
    undisturbed = run(job | {"load": model})
    job |= {"pretrained-checkpoint": model, "load": save} if upstreams else {"load": model}
    job |= {"save": save, "exit-interval": 2}
    assert run(job).column("iteration") == ["1", "2"]

    other = shutil.copytree(model, tmp_path / "other")
    for change in (
        {"lr": 2e-3},
        {"seed": 1},
        {"pretrained-checkpoint" if upstreams else "load": other},
    ):
        assert "holds another run's checkpoints" in errors(job | change)
    assert run(job).column("iteration") == ["3", "4"]
    shutil.rmtree(model)
    assert run(job).digest == undisturbed.digest
    assert run(job).of("step") == []
    assert "--seed is 1, and the checkpoint has 1234" in errors(job | {"seed": 1})


def test_a_pretrained_checkpoint_stands_in_for_an_empty_load(first_six, tmp_path):
    job = JOB | {"pretrained-checkpoint": first_six, "exit-interval": 1}
    events = run(job | {"load": tmp_path / "absent", "save": tmp_path / "a"})
    assert f"Took the weights of '{first_six}" in events.log
    assert run(job | {"load": tmp_path / "a"}).column("iteration") == ["2"]


def test_a_masked_loss_is_the_mean_over_its_tokens_at_any_micro_batch(tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    lines = [json.dumps({"text": "a" if n % 40 < 30 else "The harbour " * 9}) for n in range(800)]
    corpus.write_text("\n".join(lines))
    job = DENSE | {"data-path": corpus, "split": "1,1", "eod-mask-loss": True, "lr": 0}
    job |= {"global-batch-size": 32, "train-iters": 1, "eval-interval": 1, "eval-iters": 1}
    job |= {"init-method-std": 0.5}
    # One micro-batch of all samples is the definition.
    one, *others = (run(job | {"micro-batch-size": size}) for size in (32, 4, 1))
    for events in others:
        assert events.column("lm_loss") == pytest.approx(one.column("lm_loss"), rel=1e-6)
        assert events.of("eval")[0]["lm_loss"] == pytest.approx(one.of("eval")[0]["lm_loss"], 1e-6)


def test_a_checkpoint_of_the_first_release_keeps_its_meaning_through_later_resumes(tmp_path):
    sample = ROOT / "tests/fixtures/stored/checkpoint_1"
    expected = json.loads((sample / "expected.json").read_text())
    job = expected["job"] | {"save": tmp_path, "exit-interval": 1}
    first, second = run(job | {"load": sample}), run(job | {"load": tmp_path})
    losses = first.column("lm_loss") + second.column("lm_loss")
    assert losses == pytest.approx(expected["next_losses"][:2], rel=1e-4)
    assert inspect(tmp_path)["args"]["semantics_version"] == 1
