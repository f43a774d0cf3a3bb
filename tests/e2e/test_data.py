"""`ballast preprocess`, and the data that jobs read."""

import gzip
import json
import os
import pty
import signal
import struct
import subprocess
from itertools import accumulate

import pytest
from harness import BIN, CORPUS, DENSE, ballast, run, validate, wait_for

DOCUMENTS = [f"{number} é😀 {text}" for number, text in enumerate(CORPUS.read_text().split("\n\n"))]


def json_lines(documents, key="text"):
    return "".join(json.dumps({key: text}, ensure_ascii=False) + "\n" for text in documents)


def megatron_pair(documents, code="H"):
    """The .bin and .idx of documents that are lists of sequences."""
    sequences = [ids for document in documents for ids in document]
    lengths = [len(ids) for ids in sequences]
    offsets = [struct.calcsize(code) * start for start in accumulate(lengths, initial=0)][:-1]
    starts = list(accumulate(map(len, documents), initial=0))
    header = struct.pack("<QBQQ", 1, {"H": 8, "i": 4}[code], len(lengths), len(starts))
    body = struct.pack(
        f"<{len(lengths)}i{len(offsets) + len(starts)}q", *lengths, *offsets, *starts
    )
    data = b"".join(struct.pack(f"<{len(ids)}{code}", *ids) for ids in sequences)
    return data, b"MMIDIDX\0\0" + header + body


def preprocess(tmp_path, files, *words, status=0):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    inputs = [tmp_path / name for name in files]
    prefix = tmp_path / "out" / "é d"
    return ballast(
        "preprocess", "--input", *inputs, "--output-prefix", prefix, *words, status=status
    )


def written(tmp_path):
    return tuple(path.read_bytes() for path in sorted(tmp_path.glob("out/*")))


def test_json_lines_become_megatrons_pair_however_they_were_saved(tmp_path):
    documents = DOCUMENTS * (1 + 700_000 // len("".join(DOCUMENTS)))
    expected = megatron_pair([[[*text.encode(), 256]] for text in documents])
    text = json_lines(documents)
    windows = "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip()
    first, rest = text.encode().split(b"\n", 1)
    for workers, files in [
        (1, {"a.jsonl": text.encode()}),
        (3, {"b.JSON": windows.encode()}),
        (2, {"c.jsonl": windows.encode("utf-16-be")}),
        (2, {"shard-0.gz": gzip.compress(first + b"\n", 1) + gzip.compress(rest, 1)}),
        (2, {"d.jsonl": first, "e.ndjson.gz": gzip.compress(rest, 1)}),
    ]:
        result = preprocess(tmp_path, files, "--append-eod", "--workers", workers, "--json")
        assert written(tmp_path) == expected, list(files)
        assert int(json.loads(result.stdout)["documents"]) == len(documents)


def test_a_text_is_one_document_that_split_can_divide(tmp_path):
    text = "one line\n" * 70_000
    ids = [*text.encode()]
    sequences = [ids[start : start + 1024] for start in range(0, len(ids), 1024)]
    sequences[-1].append(256)
    preprocess(tmp_path, {"a.txt": text.replace("\n", "\r\n").encode()}, "--append-eod")
    assert written(tmp_path) == megatron_pair([sequences])
    validate(DENSE | {"data-path": tmp_path / "out/é d_text_document", "eval-interval": 2})


def test_another_key_and_empty_documents(tmp_path):
    files = {"a.jsonl": json_lines(["ab", "", "c"], "body").encode()}
    preprocess(tmp_path, files, "--json-keys", "body")
    assert written(tmp_path) == megatron_pair([[b"ab"], [], [b"c"]])
    assert (tmp_path / "out/é d_body_document.idx").exists()


def test_upstreams_tokenizer_flags_and_several_keys(tmp_path):
    lines = b'{"q": "1 2", "a": "3", "score": NaN}\n{"a": "5 6", "q": "4", "x": "\\ud83d"}\n'
    words = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 10, "--append-eod", "--json"]
    result = preprocess(tmp_path, {"a.jsonl": lines}, *words, "--json-keys", "q", "a")
    answers, questions = [[[3, 9]], [[5, 6, 9]]], [[[1, 2, 9]], [[4, 9]]]
    assert written(tmp_path) == megatron_pair(answers) + megatron_pair(questions)
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    assert [list(report) for report in reports] == [["prefix", "documents", "tokens"]] * 2


def test_ids_beyond_16_bits_are_kept_whole(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 65_535, "b": 65_536, "c": 70_000}, "merges": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    files, words = {"a.txt": b"abc"}, ["--tokenizer", tmp_path]
    assert (
        "go up to 70,000" in preprocess(tmp_path, files, *words, "--dtype=uint16", status=2).stderr
    )
    assert "--eod-id" in preprocess(tmp_path, files, *words, "--append-eod", status=2).stderr
    preprocess(tmp_path, files, *words)
    assert written(tmp_path) == megatron_pair([[[65_535, 65_536, 70_000]]], "i")
    refusal = preprocess(tmp_path, {"b.txt": b"a\nb\n\xffc\n"}, *words, status=2).stderr
    assert "b.txt', line 3: The text is not UTF-8" in refusal


GOOD_LINES = json_lines(["x" * 100] * 5000).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.jsonl",
            GOOD_LINES + b'\n{"text": \n' + GOOD_LINES + b"[",
            "line 5002: This is not JSON",
        ),
        ("a.jsonl", GOOD_LINES + b'{"text": 5}', 'line 5001: There is no "text" string'),
        ("a.jsonl.gz", gzip.compress(GOOD_LINES)[:-20], "a.jsonl.gz' is a gzip file that is cut"),
        ("a.zst", b"\x28\xb5\x2f\xfdabc", "zstd file that cannot be read"),
        ("a.txt", b"", "holds no text"),
    ],
    ids=["broken", "no text", "cut short", "zstd", "empty"],
)
def test_a_fault_is_named_and_leaves_the_earlier_output(tmp_path, name, content, message):
    preprocess(tmp_path, {"earlier.txt": b"abc"})
    assert message in preprocess(tmp_path, {name: content}, status=2).stderr
    assert written(tmp_path) == megatron_pair([[b"abc"]])


def test_ctrl_c_leaves_nothing(tmp_path):
    words = ["preprocess", "--input", "/dev/stdin", "--output-prefix", tmp_path / "d"]
    with subprocess.Popen([BIN / "ballast", *words], stdin=subprocess.PIPE) as process:
        wait_for(lambda: list(tmp_path.iterdir()), "the unfinished files")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_gets_a_progress_bar(tmp_path):
    assert preprocess(tmp_path, {"a.jsonl": GOOD_LINES}).stderr == ""
    screen, terminal = pty.openpty()
    words = ["preprocess", "--input", tmp_path / "a.jsonl", "--output-prefix", tmp_path / "d"]
    subprocess.run([BIN / "ballast", *words], stderr=terminal, env={}, check=True)
    assert "█" in os.read(screen, 4096).decode(errors="replace")
    os.close(screen)
    os.close(terminal)


def errors_of(*words):
    job = [f"--{name}={value}" for name, value in DENSE.items() if name != "data-path"]
    return ballast("validate", *job, *words, status=2).stdout


def test_data_that_is_too_short_or_ill_named_is_refused_at_once(tmp_path):
    ten, short = tmp_path / "ten.jsonl", tmp_path / "short.txt"
    ten.write_text(json_lines(["x" * 99] * 10))
    short.write_text("12345")
    for words, message in [
        (
            ["--data-path", ten, "--split", "9998,1,1", "--eval-interval", 2],
            f"validation split of '{ten}' has 0 tokens, and one sample needs 17",
        ),
        (["--data-path", ten, short], f"training split of '{short}' has 5 tokens"),
        (
            ["--train-data-path", ten, "--valid-data-path", short, "--eval-interval", 2],
            f"validation data '{short}' has 5 tokens",
        ),
        (["--valid-data-path", ten], "Add --train-data-path"),
        (["--data-path", ten, "--train-data-path", ten], "cannot be combined"),
    ]:
        assert message in " ".join(errors_of(*words, "--json").split())


def test_a_job_trains_on_the_same_tokens_as_text_or_preprocessed(tmp_path):
    preprocess(tmp_path, {"a.jsonl": json_lines(DOCUMENTS).encode()}, "--append-eod")
    indexed = run(DENSE | {"data-path": tmp_path / "out/é d_text_document"})
    assert indexed.digest == run(DENSE | {"data-path": tmp_path / "a.jsonl"}).digest


def test_a_job_trains_on_a_blend_and_evaluates_other_data(tmp_path):
    (tmp_path / "x.txt").write_text("x" * 500)
    args = {name: value for name, value in DENSE.items() if name != "data-path"}
    args |= {"train-data-path": [3, "x.txt", 1, str(CORPUS)], "valid-data-path": "x.txt"}
    (tmp_path / "job.json").write_text(json.dumps(args | {"eval-interval": 3, "eval-iters": 1}))
    lines = map(json.loads, ballast("run", tmp_path / "job.json", "--json").stdout.splitlines())
    first, last = (line["eval"]["lm_loss"] for line in lines if "eval" in line)
    assert last < first
