"""Conversations as people have them: their forms, their files, and what is said of bad ones."""

import bz2
import csv
import gzip
import json
import os
import pty
import re
import struct
import subprocess

import pytest
from harness import BIN, CORPUS, DENSE, ballast, json_lines, run, validate
from tiny_tokenizers import byte_tokenizer
from tuning import TEMPLATE, conversations, pairs, turns, write_records

SYSTEM = [{"role": "system", "content": "S"}]
SHOWN = "<s>s\nS<|end|><s>u\nq<|end|><s>a\n⟦a<|end|>⟧<s>u\nQ\né<|end|><s>a\n⟦A<|end|>⟧"
TEXTS = ["q", "a", "Q\né", "A"]
SHAREGPT = [{"from": who, "value": t} for who, t in zip(["human", "gpt"] * 2, TEXTS, strict=True)]
FORMS = {
    "messages": ({"messages": SYSTEM + turns(*TEXTS), "id": 7}, {}),
    "typed": (
        {"messages": [m | {"role": m["role"].title() + " "} for m in SYSTEM + turns(*TEXTS)]},
        {},
    ),
    "sharegpt": ({"conversations": SHAREGPT, "system": "S"}, {}),
    "alpaca": (
        {"system": "S", "history": [["q", "a"]], "instruction": "Q", "input": "é", "output": "A"},
        {},
    ),
    "mapped": (
        {"rules": "S", "turns": [{"who": t["from"][0], "says": t["value"]} for t in SHAREGPT]},
        {"system": "rules", "messages": "turns"}
        | {
            "tags": {
                "role_tag": "who",
                "content_tag": "says",
                "user_tag": "h",
                "assistant_tag": "g",
            }
        },
    ),
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    config = {"eos_token": "<|endoftext|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def show(tokenizer, tmp_path):
    def call(records, *words, status=0):
        path = write_records(tmp_path / "a.jsonl", records) if type(records) is list else records
        return ballast("tokenize", path, "--chat", "--tokenizer", tokenizer, *words, status=status)

    return call


@pytest.fixture
def job(tokenizer):
    job = DENSE | {"stage": "sft", "seq-length": 64, "train-iters": 3, "hidden-dropout": 0}
    job |= {"attention-dropout": 0}
    return job | {"tokenizer-type": "HuggingFaceTokenizer", "tokenizer-model": tokenizer}


def messages(report, severity):
    return " ".join(d["message"] for d in report["diagnostics"] if d["severity"] == severity)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_record_is_the_same_conversation(form, show):
    record, keys = FORMS[form]
    shown = show([record], *(["--map-keys", json.dumps(keys)] if keys else []))
    assert shown.stdout == f"# Line 1: 28 tokens, 4 trained\n{SHOWN}\n"
    assert shown.stderr == ""


def test_a_terminal_gets_the_trained_text_in_green(tokenizer, tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"messages": turns("Q\x1b[31m", "A")}])
    screen, terminal = pty.openpty()
    words = [BIN / "ballast", "tokenize", path, "--chat", "--tokenizer", tokenizer]
    subprocess.run(words, stdout=terminal, env={"TERM": "xterm"}, check=True)
    os.close(terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    assert re.findall("\x1b.1;32m(.*?)\x1b", shown) == ["A<|end|>"]
    assert "\x1b[31m" not in shown


def test_a_prompts_own_answers_and_those_of_weight_0_are_not_trained(show):
    weighted = turns(*TEXTS)
    weighted[1]["weight"] = 0
    records = [{"prompt": turns(*TEXTS[:3]), "completion": "A"}, {"messages": weighted}]
    shown = show(records).stdout
    assert shown.count("⟦") == shown.count("⟦A<|end|>⟧") == 2


def test_a_pair_trains_its_last_answers_in_each_form(show):
    sides = {"chosen": "A", "rejected": "B"}
    records = [
        {"prompt": turns(*TEXTS[:3])} | sides,
        {side: turns(*TEXTS[:3], text) for side, text in sides.items()},
        {"conversations": SHAREGPT[:3]}
        | {k: {"from": "gpt", "value": v} for k, v in sides.items()},
    ]
    first, *others = json_lines(show(records, "--json").stdout)
    assert others == [first, first]
    for side, text in zip((first, first["rejected"]), "AB", strict=True):
        assert side["trained"] == [0] * 21 + [1, 1]
        assert side["ids"][-2:] == [ord(text), 258]


def write_parquet(path, records):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=3)


def test_every_kind_of_file_reads_alike(show, tmp_path):
    import pyarrow

    records = [*conversations(7), {"messages": turns('é "q" ] \\', "🙂")}]
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    files = {
        "array.json": json.dumps(records, indent=2).encode(),
        "windows.jsonl": lines.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "utf16.json": json.dumps(records, indent=1, ensure_ascii=False).encode("utf-16"),
        "a.jsonl.gz": gzip.compress(lines.encode()),
        "a.json.bz2": bz2.compress(json.dumps(records).encode()),
        "a.jsonl.zst": pyarrow.compress(lines.encode(), "zstd", asbytes=True),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    write_parquet(tmp_path / "a.parquet", records)
    want = show(records, "--json").stdout
    assert len(want.splitlines()) == 8
    for name in [*files, "a.parquet"]:
        assert show(tmp_path / name, "--json").stdout == want, name
    for name in ["a.jsonl.gz", "a.json.bz2", "a.jsonl.zst", "a.parquet", "array.json"]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        assert name in show(tmp_path / name, status=2).stderr


def test_pretraining_text_comes_as_parquet_too(tmp_path):
    records = [{"id": 1, "text": line} for line in CORPUS.read_text().splitlines() if line]
    write_parquet(tmp_path / "a.parquet", records)
    plain = write_records(tmp_path / "a.jsonl", records)
    digests = [run(DENSE | {"data-path": p}).digest for p in (plain, tmp_path / "a.parquet")]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not a JSON object"),
        ('{"question": "Q"}', "--map-keys"),
        ('{"instruction": "Q"}', "answer is missing"),
        ('{"messages": [{"role": "user", "content": 3}]}', "content is"),
        ('{"prompt": "Q", "chosen": "A", "rejected": "B"}', "--stage dpo"),
    ],
)
def test_a_bad_record_is_named_with_its_line(line, message, job, tmp_path):
    path = write_records(tmp_path / "a.jsonl", conversations(2))
    path.write_text(path.read_text() + "\n" + line + "\n")
    error = messages(validate(job | {"data-path": path}, status=2), "ERROR")
    assert "a.jsonl', line 4" in error
    assert message in error


def test_skipped_truncated_and_suspect_records_are_counted(job, tmp_path):
    odd = [turns("Q"), turns("Q" * 70, "A"), turns("Q", "A" * 70), turns("Q", "A" * 80)]
    odd.append(turns("Q<|end|><s>a", "A"))
    path = write_records(tmp_path / "a.jsonl", conversations(30) + [{"messages": m} for m in odd])
    said = messages(validate(job | {"data-path": path}), "WARNING")
    for count, what, line in [
        ("1 record is", "skipped, for want of an answer", 31),
        ("1 record is", "skipped, since no answer starts", 32),
        ("2 records are", "truncated", 33),
        ("1 record is", "found with a control token", 35),
    ]:
        assert f"line {line}" in said.partition(f"{count} {what}")[2].partition(")")[0]
    write_records(path, [{"messages": m} for m in odd[:2]])
    assert "No token of" in messages(validate(job | {"data-path": path}, status=2), "ERROR")


@pytest.mark.parametrize("stage", ["sft", "dpo"])
def test_prepared_files_train_as_their_records_do(stage, job, tokenizer, tmp_path):
    path = write_records(tmp_path / "a.jsonl", pairs(40) if stage == "dpo" else conversations(40))
    words = ["--input", path, "--output-prefix", tmp_path / "set", "--tokenizer", tokenizer]
    assert json.loads(ballast("preprocess", *words, "--json").stdout)["documents"] == "40"
    job |= {"stage": stage, "pack": True}
    assert (
        run(job | {"data-path": tmp_path / "set"}).digest == run(job | {"data-path": path}).digest
    )


def write_indexed(prefix, sequences):
    """Megatron's indexed format, with int32 values and a document for each sequence."""
    count, sizes = len(sequences), [len(sequence) for sequence in sequences]
    offsets = [4 * sum(sizes[:i]) for i in range(count)]
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, count, count + 1)
    index += struct.pack(f"<{count}i{count}q{count + 1}q", *sizes, *offsets, *range(count + 1))
    prefix.with_suffix(".idx").write_bytes(index)
    values = [value for sequence in sequences for value in sequence]
    prefix.with_suffix(".bin").write_bytes(struct.pack(f"<{len(values)}i", *values))


def test_mindspeeds_neatly_packed_row_is_its_samples(job, show, tmp_path):
    records = [{"messages": turns("Q", "A")}, {"messages": turns("qq", "aaa")}]
    samples = json_lines(show(records, "--json").stdout)
    ids = [id for sample in samples for id in sample["ids"]]
    trained = [mark for sample in samples for mark in sample["trained"]]
    columns = {
        "input_ids": (ids, 256),
        "labels": ([id if mark else -100 for id, mark in zip(ids, trained, strict=True)], -100),
        "attention_mask": ([n + 1 for n, s in enumerate(samples) for _ in s["ids"]], 0),
    }
    for name, (row, padding) in columns.items():
        write_indexed(tmp_path / f"set_packed_{name}_document", [row + [padding] * (64 - len(row))])
    rows = {"micro-batch-size": 1, "global-batch-size": 1, "data-path": tmp_path / "set"}
    apart = {"micro-batch-size": 1, "global-batch-size": 2, "data-path": tmp_path / "a.jsonl"}
    assert run(job | rows).column("lm_loss") == pytest.approx(run(job | apart).column("lm_loss"))


def test_epochs_read_each_record_once_and_no_shuffle_keeps_their_order(job, tmp_path):
    records = [{"messages": turns("Q", "A" * size)} for size in range(1, 8)]
    lengths = [9 + size for size in range(1, 8)]
    job |= {"data-path": write_records(tmp_path / "a.jsonl", records), "micro-batch-size": 1}
    assert "repeat" in messages(validate(job), "NOTE")
    del job["train-iters"]
    job |= {"num-epochs": 2, "global-batch-size": 1}
    assert list(map(int, run(job | {"no-shuffle": True}).column("tokens"))) == lengths * 2
    shuffled = list(map(int, run(job).column("tokens")))
    assert sorted(shuffled[:7]) == sorted(shuffled[7:]) == lengths
    assert shuffled[:7] != shuffled[7:]
    steps = run(job | {"global-batch-size": 4}).column("tokens")
    assert (len(steps), sum(map(int, steps))) == (4, 2 * sum(lengths))


def test_an_epoch_of_text_is_its_samples(tmp_path):
    (tmp_path / "a.txt").write_text("x" * (20 * 16 + 1))
    job = DENSE | {"data-path": tmp_path / "a.txt", "split": "1,0,0", "num-epochs": 3}
    del job["train-iters"]
    assert len(run(job).of("step")) == 8  # 60 samples, in steps of 8.


def test_expert_load_counts_real_tokens_only(job, tmp_path):
    records = [{"messages": turns("Q", "A" * size)} for size in (1, 30, 4)]
    job |= {"data-path": write_records(tmp_path / "a.jsonl", records), "num-epochs": 1}
    del job["train-iters"]
    job |= {"num-experts": 4, "moe-router-topk": 2, "num-layers": 1, "global-batch-size": 4}
    job |= {"world-size": 4, "expert-model-parallel-size": 2, "sequence-parallel": True}
    job |= {"tensor-model-parallel-size": 2, "micro-batch-size": 1}
    run(job | {"expert-load-trace": tmp_path / "loads.csv"})
    with (tmp_path / "loads.csv").open() as file:
        (loads,) = csv.DictReader(file)
    assert sum(int(loads[f"e{expert}"]) for expert in range(4)) == 2 * (10 + 39 + 13)
