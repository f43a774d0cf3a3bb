"""A job stays within its worker's --root folders."""

import ctypes
import shutil

import pytest
from fault_injection import HeldFile, staged_file
from harness import CORPUS, DENSE, SPREAD, run, saved_steps

LANDLOCK_VERSION = ctypes.CDLL(None).syscall(444, None, 0, 1)


@pytest.fixture
def places(tmp_path):
    """A root with a corpus, and a folder whose name begins like the root's."""
    for name in ("root", "root-outside"):
        (tmp_path / name).mkdir()
        shutil.copy(CORPUS, tmp_path / name / "corpus.txt")
    return tmp_path / "root", tmp_path / "root-outside"


def test_a_job_within_the_roots_is_the_same_job(cluster, places):
    data, output = places
    (output / "link.txt").symlink_to(data / "corpus.txt")
    cluster.start_worker("--slots", 2, "--root", data, "--root", output)
    job = SPREAD | {"bf16": True, "threads-per-rank": 2}
    files = {"data-path": output / "link.txt", "save": data / "new/save", "save-interval": 2}
    files |= {"tensorboard-dir": output / "board", "expert-load-trace": data / "../root/loads.csv"}
    first = cluster.submit(job | files | {"keep-checkpoints": 1, "exit-interval": 4})
    assert "Training goes on without" not in cluster.watch(first).log
    assert cluster.watch(cluster.call("resume", first)[0]["job_id"]).digest == run(job).digest
    assert saved_steps(data / "new/save") == [6]


def test_no_path_leads_out_by_dots_or_links(cluster, places):
    root, outside = places
    run(DENSE | {"save": outside / "saved"})
    before = sorted(outside.rglob("*"))
    (root / "folder").symlink_to(outside)
    (root / "dangling.csv").symlink_to(outside / "new.csv")
    (root / "loop").symlink_to(root / "loop")
    (root / "pair.idx").symlink_to(outside / "corpus.txt")
    (root / "pair.bin").touch()
    (root / "borrowed").mkdir()
    (root / "borrowed/iter_0000006").symlink_to(outside / "saved/iter_0000006")
    shutil.copytree(outside / "saved", root / "mixed")
    (root / "mixed/iter_0000006/manifest.json").unlink()
    (root / "mixed/iter_0000006/manifest.json").symlink_to(outside / "corpus.txt")
    for name in ("tokenizer.json", "tokenizer_config.json", "merges.txt"):
        (root / f"has-{name}").mkdir()
        (root / f"has-{name}" / name).symlink_to(outside / "corpus.txt")
    hop = root  # Short links lead to a folder whose real path is longer than PATH_MAX.
    for index in range(3):
        deep = hop.joinpath(*["d" * 200] * 8)
        deep.mkdir(parents=True)
        hop = root / f"hop-{index}"
        hop.symlink_to(deep)
    (hop / "far.txt").symlink_to(outside / "corpus.txt")
    cluster.start_worker("--root", root)

    for flag, path in [
        ("data-path", outside / "corpus.txt"),
        ("data-path", outside / "absent.txt"),
        ("data-path", f"{root}/../root-outside/corpus.txt"),
        ("data-path", root / "folder/corpus.txt"),
        ("data-path", root / "loop"),
        ("data-path", hop / "far.txt"),
        ("data-path", root / "pair"),
        ("data-path", root / "pair.bin"),
        ("valid-data-path", root / "pair"),
        ("tokenizer-model", root / "has-tokenizer.json"),
        ("tokenizer-name-or-path", root / "has-tokenizer_config.json/tokenizer.json"),
        ("vocab-file", root / "has-merges.txt/vocab.json"),
        ("merge-file", root / "has-merges.txt/merges.txt"),
        ("load", root / "has-tokenizer.json"),
        ("save", root / "folder/new"),
        ("save", f"{root}/new/../../root-outside/made/../../root/save"),
        ("load", root / "borrowed"),
        ("load", root / "mixed"),
        ("tensorboard-dir", f"{root}/folder/../root-outside"),
        ("expert-load-trace", root / "dangling.csv"),
    ]:
        job = DENSE | {"num-experts": 2, "data-path": root / "corpus.txt", flag: path}
        if flag == "valid-data-path":
            job["train-data-path"] = job.pop("data-path")
        if flag in ("vocab-file", "merge-file"):
            job = {"vocab-file": root / "corpus.txt", "merge-file": root / "corpus.txt"} | job
        events = cluster.watch(cluster.submit(job), status=1)
        assert events.states == ["QUEUED", "FAILED"]
        assert events.reason.startswith(f"--{flag} '{path}' leads outside the worker's --root.")
    assert sorted(outside.rglob("*")) == before


def test_a_worker_checks_a_job_that_another_has_passed(cluster, places):
    root, outside = places
    lenient = cluster.start_worker()
    job_id = cluster.submit(SPREAD | {"data-path": outside / "corpus.txt"})
    cluster.watch(cluster.submit(DENSE))  # By now the first job's files are checked too.
    lenient.stop()
    cluster.start_worker("--slots", 2, "--root", root)
    assert "leads outside the worker's --root" in cluster.watch(job_id, status=1).reason


@pytest.mark.skipif(LANDLOCK_VERSION < 2, reason="the kernel has no Landlock 2")
def test_a_link_that_is_swapped_in_later_leads_nowhere(cluster, places):
    root, outside = places
    job = DENSE | {"data-path": root / "corpus.txt", "save": root / "save", "save-interval": 2}
    job_id = cluster.submit(job | {"storage-retry-seconds": 0.5})
    held = HeldFile(staged_file(root / "save", job_id, 2, rank=0))
    cluster.start_worker("--root", root)
    held.wait_until_wanted()
    (root / "save").rename(root / "moved")
    bait = staged_file(outside, job_id, 2, rank=0).parent
    (root / "save").symlink_to(outside)
    held.release()
    assert "Permission denied" in cluster.watch(job_id, status=1).reason
    assert list(bait.iterdir()) == []
