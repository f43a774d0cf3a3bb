"""scripts/check-api, on a copy of the protos outside any repository."""

import shutil

import pytest
from harness import ROOT
from installed import call


@pytest.fixture
def copy(tmp_path):
    for folder in ("proto", "scripts", "environments"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    return tmp_path


def edit(copy, name, old, new):
    path = copy / f"proto/ballast/v1/{name}.proto"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def check(copy, *words, status):
    return call(copy / "scripts/check-api", *words, status=status).stderr


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("coordinator", "bool force = 2;", "", "force"),
        ("coordinator", "bool force = 2;", 'reserved 2; reserved "force";', "force"),
        ("coordinator", "rpc GetJob(GetJobRequest) returns (Job);", "", "GetJob"),
        ("event", "double grad_norm =", "double norm =", "grad_norm"),
        ("event", "JOB_STATE_CANCELLED = 5;", "", "JobState"),
        ("job", "string> extra_args = 21", "string> extra_args = 2100", "extra_args"),
        ("plan", " parameters =", " weights =", "parameters"),
        ("checkpoint", " iteration =", " step =", "iteration"),
        ("store", "int32 threads =", "string threads =", "threads"),
    ],
)
def test_a_break_is_named(copy, name, old, new, named):
    edit(copy, name, old, new)
    assert f'"{named}"' in check(copy, status=1)


def test_the_protos_between_ballasts_own_programs_may_change(copy):
    edit(copy, "trainer", "TrainerCommand", "Command")
    edit(copy, "worker_link", "rpc Attach", "rpc Join")
    assert check(copy, status=0) == ""


def test_an_addition_is_guarded_once_taken_in_and_a_break_is_never_taken_in(copy):
    edit(copy, "coordinator", "bool force = 2;", "bool force = 2; bool added = 99;")
    check(copy, "--update", status=0)
    baseline = (copy / "proto/baseline.binpb").read_bytes()
    edit(copy, "coordinator", "bool added = 99;", "")
    assert '"added"' in check(copy, "--update", status=1)
    assert (copy / "proto/baseline.binpb").read_bytes() == baseline
