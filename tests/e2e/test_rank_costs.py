"""What one rank does must not grow with the number of ranks. These tests count it."""

import collections
import contextlib
import ctypes
import json
import os
import struct
from pathlib import Path

import pytest
from harness import DENSE, ENDLESS, MOE, run, wait_for

IN_OPEN, IN_CLOSE = 0x20, 0x18
BIASED = MOE | {"moe-router-score-function": "sigmoid", "moe-router-enable-expert-bias": True}


def sockets_of(pid):
    links = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(str(path.readlink()))
    return sum(link.startswith("socket:") for link in links)


def messages_in(trace):
    spans = json.loads(trace.read_text())["traceEvents"]
    return sum(s["args"]["sends"] + s["args"]["receives"] for s in spans if s["name"] == "exchange")


def test_messages_and_sockets_at_most_triple_from_4_to_32_ranks(cluster, tmp_path):
    # In a pipeline alone, a rank's own groups are the same at any size.
    worker = cluster.start_worker("--slots", 32, "--memory", "1TiB")
    most = {}
    for ranks in (4, 32):
        job = BIASED | ENDLESS | {"world-size": ranks, "pipeline-model-parallel-size": ranks}
        job |= {"num-layers": ranks, "global-batch-size": 2, "save": tmp_path / f"save{ranks}"}
        traces = tmp_path / f"traces{ranks}"
        job |= {"profile": True, "profile-save-path": traces, "profile-step-start": 1}
        job_id = cluster.submit(job | {"profile-step-end": 3})
        wait_for(lambda j=job_id: int(cluster.status(j)["iteration"]) > 4, "the traced steps", 0.5)
        trainers, files = worker.trainers(), list(traces.iterdir())
        assert len(trainers) == len(files) == ranks
        most[ranks] = (max(map(messages_in, files)), max(map(sockets_of, trainers)))
        cluster.call("cancel", job_id, "--force")
        cluster.watch(job_id, status=1)
    assert most[4][0] > 0
    assert most[32][0] <= 3 * most[4][0]
    assert most[32][1] <= 3 * most[4][1]


@contextlib.contextmanager
def counted_opens(folder):
    """Yields how often each of the folder's files was opened, which is filled in at the end."""
    libc = ctypes.CDLL(None)
    opens = collections.Counter()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Closes are watched too, since the kernel merges equal events that follow each other.
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), IN_OPEN | IN_CLOSE) > 0
        yield opens
        while data := events.read(1 << 16):
            while data:
                _, mask, _, length = struct.unpack_from("iIII", data)
                name, data = data[16 : 16 + length].rstrip(b"\0").decode(), data[16 + length :]
                opens[name] += bool(mask & IN_OPEN)


@pytest.mark.parametrize("sharded", [True, False])
def test_a_resume_opens_only_the_files_that_a_rank_needs(tmp_path, sharded):
    job = BIASED | {"world-size": 8, "pipeline-model-parallel-size": 2, "train-iters": 2}
    job |= {"expert-model-parallel-size": 2, "use-distributed-optimizer": sharded}
    whole = run(job | {"save": tmp_path, "save-interval": 1})
    first = tmp_path / "iter_0000001"

    with counted_opens(first) as opens:
        assert run(job | {"load": first}).digest == whole.digest
    assert opens["index.binpb"] == 0
    # Each rank opens its own two files, and that of its stage's first rank for the expert biases.
    weights = [opens[f"rank_{rank:05}.safetensors"] for rank in range(8)]
    assert weights[1:4] == weights[5:] == [1, 1, 1]
    assert max(weights) <= 4
    assert [opens[f"rank_{rank:05}.optimizer.safetensors"] for rank in range(8)] == [1] * 8

    # In another layout the index names the files, so four ranks do not each search all eight.
    halved = job | {"world-size": 4}
    with counted_opens(first) as opens:
        events = run(halved | {"load": first})
    assert events.column("lm_loss") == pytest.approx(whole.column("lm_loss")[1:], rel=1e-5)
    assert sum(count for name, count in opens.items() if "optimizer" in name) < 4 * 8 * 3 / 4


@pytest.mark.parametrize("keeps", [{}, {"keep-checkpoints": 1000}, {"no-save-optim": True}])
def test_a_save_opens_no_more_as_the_checkpoints_add_up(tmp_path, keeps):
    total = {}
    for saves in (5, 50):
        (folder := tmp_path / str(saves)).mkdir()
        with counted_opens(folder) as opens:
            run(DENSE | keeps | {"save": folder, "save-interval": 1, "train-iters": saves})
        total[saves] = opens.total()
    assert 0 < total[50] <= 11 * total[5]
