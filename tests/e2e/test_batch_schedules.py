"""A batch size that changes. test_megatron.py holds a step schedule to Megatron's own."""

import pytest
from harness import DENSE, ballast, flags, inspect, run
from tuning import TUNE, chat_tokenizer, conversations, write_records

CONSTANT = {key: DENSE[key] for key in DENSE if key not in ("global-batch-size", "train-iters")}
# 4 until 10 samples are consumed, 8 until 20, and then 12.
RAMP = CONSTANT | {"rampup-batch-size": "4 4 20", "global-batch-size": 12, "train-iters": 6}
SIZES = [4, 4, 4, 8, 12, 12]


def sizes(events):
    return [int(size) for size in events.column("global_batch_size")]


def test_a_ramp_is_the_job_that_is_resumed_at_each_size(tmp_path):
    flat = {"lr-decay-style": "constant"}
    events = run(RAMP | flat | {"log-interval": 1})
    assert sizes(events) == SIZES
    assert [int(tokens) for tokens in events.column("tokens")] == [16 * size for size in SIZES]
    assert "global batch size:     8 |" in events.log
    by_hand = CONSTANT | flat | {"save": tmp_path, "load": tmp_path}
    for size, last in ((4, 3), (8, 4), (12, 6)):
        resumed = run(by_hand | {"global-batch-size": size, "train-iters": last})
    assert resumed.digest == events.digest


def test_steps_of_the_learning_rate_schedule_are_the_jobs_own():
    rates = run(RAMP | {"lr-warmup-iters": 2, "lr": 0.009}).column("next_learning_rate")
    # The rate is linear in the samples: up over the first 8, and down over the other 36.
    assert rates == pytest.approx([0.0045, 0.009, 0.008, 0.006, 0.003, 0])


def test_it_resumes_exactly_and_on_more_ranks_than_its_first_size_divides(tmp_path):
    job = CONSTANT | {"step-batch-size-schedule": "0:2 0.064K:8", "train-samples": 28}
    undisturbed = run(job)
    assert sizes(undisturbed) == [2, 2, 8, 8, 8]
    refusal = ballast("validate", *flags(job | {"world-size": 2}), status=2).stdout
    assert "The size 2 of --step-batch-size-schedule is not a multiple" in refusal
    saved = job | {"save": tmp_path, "load": tmp_path}
    run(saved | {"exit-interval": 3})
    wider = run(job | {"load": tmp_path, "world-size": 2})
    assert wider.column("lm_loss") == pytest.approx(undisturbed.column("lm_loss")[3:], rel=1e-5)
    assert run(saved).digest == undisturbed.digest
    assert int(inspect(tmp_path)["consumed_samples"]) == 28


def test_an_epoch_of_conversations_ends_within_the_ramp(tmp_path):
    chat_tokenizer().save_pretrained(tmp_path / "tokenizer")
    job = {key: RAMP[key] for key in RAMP if key != "train-iters"} | TUNE | {"num-epochs": 1}
    job |= {"tokenizer-type": "HuggingFaceTokenizer", "tokenizer-model": tmp_path / "tokenizer"}
    job |= {"data-path": write_records(tmp_path / "a.jsonl", conversations(15))}
    assert sizes(run(job | {"save": tmp_path / "saved"})) == SIZES[:4]
    assert int(inspect(tmp_path / "saved")["consumed_samples"]) == 15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rampup-batch-size": "4 4"}, "Write it as 16 8 300000"),
        ({"rampup-batch-size": "4 5 20"}, "does not reach --global-batch-size 12"),
        ({"rampup-batch-size": "3 3 20"}, "The size 9 of --rampup-batch-size is not a multiple"),
        ({"step-batch-size-schedule": "0:4"}, "both set the batch size"),
    ],
)
def test_a_faulty_schedule_is_refused_with_its_fix(change, message):
    assert message in ballast("validate", *flags(RAMP | change), status=2).stdout


def test_a_ramp_needs_its_end():
    job = CONSTANT | {"rampup-batch-size": "4 4 20", "train-iters": 6}
    assert "ends at --global-batch-size" in ballast("validate", *flags(job), status=2).stdout


@pytest.mark.parametrize("unit", [{}, {"lr-schedule-batch-size": 2}])
def test_lengths_in_samples_are_exact(unit):
    job = {key: RAMP[key] for key in RAMP if key != "train-iters"} | {"lr": 0.01} | unit
    events = run(job | {"train-samples": 50, "lr-warmup-samples": 10})
    # The steps end after 4, 8, 12, 20, 32 and 44 samples.
    want = [0.004, 0.008, 0.0095, 0.0075, 0.0045, 0.0015]
    assert events.column("next_learning_rate") == pytest.approx(want)


def test_a_resume_that_forgets_the_ramp_is_told_to_give_it_again(tmp_path):
    run(RAMP | {"save": tmp_path, "exit-interval": 3})
    job = CONSTANT | {"global-batch-size": 12, "train-iters": 6, "load": tmp_path}
    refusal = ballast("validate", *flags(job), status=2).stdout
    assert "Give the saved run's --rampup-batch-size again." in refusal


def test_a_schedule_that_starts_on_a_resume_keeps_the_decay(tmp_path):
    job = CONSTANT | {"train-samples": 40, "save": tmp_path, "load": tmp_path, "lr": 0.01}
    run(job | {"global-batch-size": 4, "exit-interval": 3})
    events = run(job | {"step-batch-size-schedule": "0:8 448:12"})
    assert sizes(events) == [8, 8, 12]
    assert events.column("next_learning_rate") == pytest.approx([0.005, 0.003, 0])


def test_evaluations_keep_the_largest_size_so_it_must_divide(tmp_path):
    job = CONSTANT | {"step-batch-size-schedule": "0:6 96:4", "train-iters": 3, "save": tmp_path}
    run(job | {"exit-interval": 2})
    wider = job | {"load": tmp_path, "world-size": 2}
    assert "The size 6 of" in ballast("validate", *flags(wider), status=2).stdout
