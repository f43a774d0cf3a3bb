"""The profiler traces that `profile` writes."""

import collections
import json

import pytest
from harness import DENSE, SPREAD, run

STEPS_3_AND_4 = {"profile": True, "profile-step-start": 2, "profile-step-end": 4}


def tracks_of(path):
    """Each track's spans in order of their start, by the track's name."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = collections.defaultdict(list)
    for span in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"])):
        tracks[names[span["tid"]]].append(span)
    return tracks


def end_of(span):
    return round(span["ts"] + span["dur"], 3)


def assert_nested(spans):
    """Perfetto drops a span that ends after the one in which it began."""
    open_until = []
    for span in spans:
        while open_until and open_until[-1] <= span["ts"]:
            open_until.pop()
        assert not open_until or end_of(span) <= open_until[-1], span
        open_until.append(end_of(span))


def test_each_rank_writes_the_steps_asked_for_and_no_result_changes(tmp_path):
    job = SPREAD | {"overlap-grad-reduce": True, "overlap-param-gather": True}
    events = run(job | STEPS_3_AND_4 | {"profile-save-path": tmp_path})
    assert events.digest == run(job).digest
    files = sorted(tmp_path.iterdir())
    assert [file.name for file in files] == [f"rank_0000{r}.steps_3-4.trace.json" for r in (0, 1)]
    first, second = map(tracks_of, files)
    for tracks in (first, second):
        assert [step["args"]["iteration"] for step in tracks["steps"]] == [3, 4]
        for spans in tracks.values():
            assert_nested(spans)
        names = {track: collections.Counter(s["name"] for s in tracks[track]) for track in tracks}
        assert {"data", "forward", "backward", "reduce", "optimizer"} <= set(names["phases"])
        assert {"gather", "reduce", "exchange"} <= set(names["gathers and reductions"])
        passes = 2 * job["global-batch-size"] // job["micro-batch-size"] // job["world-size"]
        for name in ("layer", "attention", "attention backward", "router"):
            assert names["compute"][name] == passes * job["num-layers"], name
        assert names["compute"]["update"] == 2
    # The ranks wait for each other in every step, so on one clock their steps overlap.
    for one, other in zip(first["steps"], second["steps"], strict=True):
        assert max(one["ts"], other["ts"]) < min(end_of(one), end_of(other))


def test_only_the_ranks_named_write_and_an_early_exit_keeps_what_there_is(tmp_path):
    flags = {"profile-save-path": tmp_path / "traces", "profile-ranks": 1, "exit-interval": 3}
    run(SPREAD | STEPS_3_AND_4 | flags)
    (file,) = (tmp_path / "traces").iterdir()
    assert file.name == "rank_00001.steps_3-3.trace.json"
    assert len(tracks_of(file)["steps"]) == 1


@pytest.mark.parametrize("folder", ["root/a-file/traces", "outside"])
def test_a_folder_that_cannot_be_used_costs_only_the_trace(cluster, tmp_path, folder):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a-file").touch()
    cluster.start_worker("--root", tmp_path / "root")
    job = {key: value for key, value in DENSE.items() if key != "data-path"} | {"mock-data": True}
    events = cluster.watch(
        cluster.submit(job | STEPS_3_AND_4 | {"profile-save-path": tmp_path / folder})
    )
    assert events.digest == run(job).digest
    assert "without that profiler trace" in events.log or "No profiler trace is" in events.log
    assert not (tmp_path / folder).exists()
