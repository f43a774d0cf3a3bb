"""What a user does with a trained model: score, generate, evaluate and go on from it."""

import json
import math

import pytest
from harness import DENSE, MOE, ballast, run, validate

TEXT = "one, two, three. "
JOB = DENSE | {"hidden-size": 64, "seq-length": 32, "hidden-dropout": 0, "attention-dropout": 0}
JOB |= {"position-embedding-type": "rope", "train-iters": 80, "lr": 1e-2, "split": "8,1,1"}


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """A model that knows one sentence by heart."""
    folder = tmp_path_factory.mktemp("learnt")
    (folder / "text.txt").write_text(TEXT * 200)
    job = JOB | {"data-path": folder / "text.txt", "eval-interval": 80, "eval-iters": 2}
    return folder / "save", job, run(job | {"save": folder / "save"})


def test_generate_goes_on_with_what_was_learnt_beyond_the_models_length(learnt):
    words = ["generate", learnt[0], "--prompt", "one, t", "--max-new-tokens", 45]
    assert ballast(*words, "--temperature", 0).stdout == TEXT * 3 + "\n"
    hot = [ballast(*words, "--temperature", 9, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]


def test_score_gives_the_loss_that_training_does(learnt, tmp_path):
    sample = tmp_path / "sample.txt"
    sample.write_text("one, three, two. three. one, one.")
    job = learnt[1] | {"data-path": sample, "split": "1", "eval-iters": 0, "train-iters": 1}
    (loss,) = run(job | {"load": learnt[0], "finetune": True}).column("lm_loss")
    ids = ",".join(map(str, sample.read_bytes()[:32]))
    logprobs = json.loads(ballast("score", learnt[0], "--tokens", ids, "--json").stdout)["logprobs"]
    last = json.loads(ballast("score", learnt[0], "--tokens", ids, "--logits", "--json").stdout)
    row = last["logits"][-1]["values"]
    final = row[ord(".")] - math.log(sum(map(math.exp, row)))
    assert -(sum(logprobs) + final) / 32 == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--tokens", "1,x"], "is not a token id"),
        (["--tokens", "1,384"], "no token 384"),
        (["--tokens", "1"], "from 2 to 32"),
        ([], "either --tokens"),
    ],
)
def test_score_names_a_mistake(learnt, words, named):
    assert named in ballast("score", learnt[0], *words, status=2).stderr


def test_skip_train_evaluates_a_checkpoint_that_supplies_its_own_model(learnt, cluster):
    folder, job, trained = learnt
    kept = (
        "data-path",
        "split",
        "seq-length",
        "micro-batch-size",
        "global-batch-size",
        "eval-iters",
    )
    evaluation = {flag: job[flag] for flag in kept} | {"load": folder, "skip-train": True}
    cluster.start_worker("--slots", 2)
    split = {"world-size": 2, "tensor-model-parallel-size": 2}
    events = cluster.watch(cluster.submit(evaluation | split))
    assert events.of("step") == []
    assert events.digest == trained.digest
    losses = [
        {each["split"]: each["lm_loss"] for each in one.of("eval")} for one in (events, trained)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)

    unseen = validate(evaluation | {"load": folder / "elsewhere"})
    assert unseen["valid"]
    assert "memory" not in unseen["plan"]


def test_noop_layers_are_no_part_of_the_model_even_if_they_fill_a_stage():
    job = MOE | {"first-k-dense-replace": 1}
    padded = {"num-layers": 3, "noop-layers": 1, "world-size": 3, "pipeline-model-parallel-size": 3}
    assert run(job | padded).column("lm_loss") == pytest.approx(
        run(job).column("lm_loss"), rel=1e-5
    )


def test_fix_router_gives_every_rank_the_same_load():
    job = MOE | {"world-size": 2, "expert-model-parallel-size": 2, "fix-router": True}
    assert run(job).column("expert_imbalance") == [1] * 6


def test_an_imported_model_keeps_the_jobs_tokenizer_and_resumes(learnt, cluster, tmp_path):
    llama = {"swiglu": True, "normalization": "RMSNorm", "disable-bias-linear": True}
    run(learnt[1] | llama | {"train-iters": 1, "save": tmp_path / "base"})
    ballast("export", tmp_path / "base", "--out", tmp_path / "model")
    for file in (tmp_path / "model").glob("*token*"):
        file.unlink()
    # The folder supplies the rest of the model, and by itself would ask for ids.
    job = learnt[1] | {"load": tmp_path / "model", "tokenizer-type": "ByteTokenizer"}
    cluster.start_worker()
    first = cluster.submit(job | {"train-iters": 4, "exit-interval": 2, "save": tmp_path / "tuned"})
    cluster.watch(first)
    (second,) = cluster.call("resume", first)
    assert cluster.watch(second["job_id"]).column("iteration") == ["3", "4"]


def test_a_job_that_loads_keeps_its_figures_and_the_tokenizer_that_it_names(tmp_path):
    job = DENSE | {"load": tmp_path / "elsewhere"}
    assert validate(job)["plan"]["memory"] == validate(DENSE)["plan"]["memory"]
    plan = validate(job | {"tokenizer-model": tmp_path / "tokenizer.json"})["plan"]
    assert plan["args"]["tokenizer_type"] == "HuggingFaceTokenizer"
