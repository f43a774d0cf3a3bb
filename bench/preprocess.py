"""`ballast preprocess` beside Python with `tokenizers`, on the same cores and documents."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from array import array
from collections.abc import Callable
from pathlib import Path

from harness import ballast, describe_cpu
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

DOCUMENT_CHARACTERS = 4000
BATCH_DOCUMENTS = 1000


def write_corpus(path: Path, megabytes: int) -> None:
    """Python's library and packages: code and English that every machine with the peer has."""
    with path.open("w") as corpus:
        for source in itertools.cycle(sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))):
            text = source.read_text(errors="replace")
            for start in range(0, len(text), DOCUMENT_CHARACTERS):
                print(json.dumps({"text": text[start : start + DOCUMENT_CHARACTERS]}), file=corpus)
            if corpus.tell() >= megabytes * 10**6:
                return


def train_tokenizer(corpus: Path, path: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=32_000, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    with corpus.open() as lines:
        texts = (json.loads(line)["text"] for line in itertools.islice(lines, 2000))
        tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(path))


def peer(tokenizer_path: Path, corpus: Path, output: Path) -> None:
    """The library's fastest way: batches on all cores, without offsets. It writes no index."""
    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    with corpus.open() as lines, output.open("wb") as data:
        for batch in itertools.batched(lines, BATCH_DOCUMENTS):
            texts = [json.loads(line)["text"] for line in batch]
            for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False):
                array("i", encoding.ids).tofile(data)


def best_times(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """Seconds on the clock, and of the CPU in child processes."""
    times = []
    for _ in range(repeats):
        start, cpu = time.perf_counter(), sum(os.times()[2:4])
        work()
        times.append((time.perf_counter() - start, sum(os.times()[2:4]) - cpu))
    return min(wall for wall, _ in times), min(cpu for _, cpu in times)


def compare(tokenizer: Path, corpus: Path, folder: Path, repeats: int) -> None:
    ours = ["--input", corpus, "--tokenizer", tokenizer, "--output-prefix", folder / "ours"]
    theirs = [sys.executable, __file__, "--as-peer", str(folder / "peer.bin")]
    theirs += ["--input", str(corpus), "--tokenizer", str(tokenizer)]
    programs: dict[str, Callable[[], object]] = {
        "ballast": lambda: ballast("preprocess", *ours, "--dtype", "int32"),
        "tokenizers": lambda: subprocess.run(theirs, check=True),
    }
    megabytes = corpus.stat().st_size / 1e6
    print(f"{describe_cpu()}\n{megabytes:.0f} MB of JSON Lines, start-up included\n")
    print("program      seconds   MB/s  CPU seconds  MB per CPU second")
    for name, work in programs.items():
        wall, cpu = best_times(work, repeats)
        print(f"{name:12} {wall:7.2f} {megabytes / wall:6.1f} {cpu:12.2f} {megabytes / cpu:18.1f}")
    if (folder / "ours_text_document.bin").read_bytes() != (folder / "peer.bin").read_bytes():
        raise SystemExit("The two wrote different ids.")
    print("\nBoth wrote the same ids.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json; default: one is trained")
    parser.add_argument("--input", type=Path, help="JSON Lines; default: Python's own sources")
    parser.add_argument("--megabytes", type=int, default=50, help="of the default input")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        peer(options.tokenizer, options.input, options.as_peer)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = options.input or folder / "corpus.jsonl"
        tokenizer = options.tokenizer or folder / "tokenizer.json"
        if not options.input:
            write_corpus(corpus, options.megabytes)
        if not options.tokenizer:
            train_tokenizer(corpus, tokenizer)
        compare(tokenizer, corpus, folder, options.repeats)


if __name__ == "__main__":
    main()
