"""Token ids are those of the `tokenizers` and `sentencepiece` libraries."""

import itertools
import json
import random

import pytest
import sentencepiece
from harness import CORPUS, DENSE, ballast, flags, run, validate
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

SAMPLES = [
    "It's 1234567 o'clock, I'LL say; we'd've paid $3.50!!\n",
    "def f(x):\n\tif x >= 10:\n        return [x**2, 'a_b']  # done\r\n\r\n}\n\n\n",
    "大模型训练需要很多数据。こんにちは、世界 안녕 ١٢٣ ½ Ⅷ\n",
    "👩‍👩‍👧 🇩🇪 😀😀 ❤️ e\u0301 \u212b ﬁ ǆ 한\u1112\u1161\u11ab",
    " a  b   c\u00a0d\u3000e\u2003\u2028f\u180e\u180e g\x0b\x0c\x1c\x85h \n \n\t\u200b▁x▁▁y   ",
    "a<|endoftext|> b <|endoftext|><|end <mask> c  <mask>\n<pad>  d word swordfish word.",
]
LETTERS = "".join(SAMPLES)
TEXT = LETTERS + "".join(random.Random(0).choices(LETTERS, k=4000)) + CORPUS.read_text()[:4000]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
MARKS_AND_SPACES = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def split_bytes(*patterns, more=()):
    steps = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre.Sequence([*steps, *more, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


WORDS = pre.ByteLevel(add_prefix_space=False)
BYTE_LEVEL = {
    "gpt2": (None, WORDS),
    "prefix space": (normalizers.NFKC(), pre.ByteLevel(add_prefix_space=True)),
    "olmoe": (normalizers.NFC(), WORDS),
    "smollm2": (None, pre.Sequence([pre.Digits(individual_digits=True), WORDS])),
    "llama3": (None, split_bytes(CONTRACTIONS + r"\p{N}{1,3}" + MARKS_AND_SPACES)),
    "qwen": (normalizers.NFC(), split_bytes(CONTRACTIONS + r"\p{N}" + MARKS_AND_SPACES)),
    "deepseek v2": (
        normalizers.Sequence([]),
        split_bytes(
            "[\r\n]", r"\s?[A-Za-zÀ-Ö]+", r"\s?[!-/:-~]+", r"\s+$", "[一-龥]+", more=[pre.Digits()]
        ),
    ),
    "deepseek v3": (
        None,
        split_bytes(
            r"\p{N}{1,3}",
            "[一-龥ぁ-ゟ]+",
            r"[!\"#$\[\\\]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+" + MARKS_AND_SPACES,
        ),
    ),
    "merged": (None, pre.Sequence([pre.Split(Regex("[ e]"), "merged_with_previous"), WORDS])),
    "inverted": (None, pre.Sequence([pre.Split(Regex(r"\S+|\n"), "removed", invert=True), WORDS])),
}
MARKED = {
    "llama2": (
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        None,
    ),
    "mixtral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace": (None, pre.Metaspace()),
    "no fallback": (normalizers.NFD(), pre.Metaspace(prepend_scheme="never")),
}


def train(family):
    lines = TEXT.splitlines(keepends=True)
    if family in BYTE_LEVEL:
        tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
        normalizer, tokenizer.pre_tokenizer = BYTE_LEVEL[family]
        tokenizer.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        fallback = family != "no fallback"
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=fallback))
        normalizer, _ = MARKED[family]
        # Llama 2's tokens stay within words, and this Mixtral's do not.
        tokenizer.pre_tokenizer = pre.Metaspace(split=family != "mixtral")
        special = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        options = {"special_tokens": special, "limit_alphabet": 70}
    tokenizer.train_from_iterator(
        lines, trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
    )
    described = json.loads(tokenizer.to_str()) | {"added_tokens": []}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = (BYTE_LEVEL | MARKED)[family][1]
    tokenizer.add_special_tokens(
        [
            "<|endoftext|>",
            "<|end",
            AddedToken("<mask>", lstrip=True),
            AddedToken("<pad>", rstrip=True),
        ]
    )
    tokenizer.add_tokens([AddedToken("word", single_word=True), "   "])
    return tokenizer


def ids_of(text, tokenizer, tmp_path):
    (tmp_path / "text").write_bytes(text.encode())
    output = ballast("tokenize", "--tokenizer", tokenizer, tmp_path / "text", "--json").stdout
    return json.loads(output)["ids"]


def long_text_ids(text, tokenizer, tmp_path):
    (tmp_path / "long.txt").write_text(text)
    words = ["--input", tmp_path / "long.txt", "--output-prefix", tmp_path / "long"]
    ballast("preprocess", *words, "--tokenizer", tokenizer, "--dtype", "int32")
    return memoryview((tmp_path / "long_text_document.bin").read_bytes()).cast("i").tolist()


def long_text():
    """Several of the blocks in which a text is read."""
    text = TEXT.replace("\r", "")
    return text * (600_000 // len(text.encode()))


@pytest.mark.parametrize("family", [*BYTE_LEVEL, *MARKED])
def test_ids_are_those_of_tokenizers(family, tmp_path):
    reference = train(family)
    reference.save(str(tmp_path / "tokenizer.json"))
    for text in (TEXT, " x", "<pad>x", ""):
        assert ids_of(text, tmp_path, tmp_path) == reference.encode(text).ids
    if family in ("llama3", "llama2"):
        assert long_text_ids(long_text(), tmp_path, tmp_path) == reference.encode(long_text()).ids


PATTERNS = [r"\p{N}{1,3}+", r"\p{N}{2}?", r"\p{N}{,2}x|\p{N}", r"\p{Han}+", r"\P{Han}+|\p{^L}"]
PATTERNS += [r"\w+", r"\W+", r"[\w']+", r"[^\w\s]+", r"\d+", r"^.|.$", r"\p{Hiragana}+|\p{Latin}+"]
REFUSED = [r"\b.", r"\h+", r"(?m:.{3})", r"[\p{L}&&[^\p{Han}]]+", r"[[:alpha:]]+", r"[a-f[0-9]]+"]


@pytest.mark.parametrize("pattern", PATTERNS + REFUSED)
def test_a_pattern_splits_as_in_tokenizers_or_is_refused(pattern, tmp_path):
    text = "123456 你好。世界 हिन्दी ½_x²\nface ー、ヽ" + LETTERS
    splitter = split_bytes(pattern)
    # Each piece is one token, so the ids show the pieces.
    pieces = [piece for piece, _ in splitter.pre_tokenize_str(text)]
    words = dict.fromkeys([*sorted(pre.ByteLevel.alphabet()), *pieces])
    reference = Tokenizer(models.BPE(dict(zip(words, itertools.count())), [], ignore_merges=True))
    reference.pre_tokenizer = splitter
    reference.save(str(tmp_path / "tokenizer.json"))
    if pattern in REFUSED:
        refusal = ballast("tokenize", "--tokenizer", tmp_path, CORPUS, status=2).stderr
        assert "is not supported: it uses" in refusal
    else:
        assert ids_of(text, tmp_path, tmp_path) == reference.encode(text).ids


def test_gemmas_tokenizer(tmp_path, transformers):
    trained = json.loads(train("llama2").to_str())["model"]
    merges = [tuple(pair) for pair in trained["merges"]]
    reference = transformers.GemmaTokenizer(vocab=trained["vocab"], merges=merges)
    reference.save_pretrained(tmp_path)
    assert ids_of(TEXT, tmp_path, tmp_path) == reference.encode(TEXT, add_special_tokens=False)


def test_gpt2s_vocabulary_and_merges(tmp_path):
    reference = Tokenizer(train("gpt2").model)
    reference.pre_tokenizer = WORDS
    vocabulary, _ = reference.model.save(str(tmp_path), "gpt2")
    assert ids_of(TEXT, vocabulary, tmp_path) == reference.encode(TEXT).ids
    (tmp_path / "gpt2-merges.txt").write_text("#version: 0.2\r\nh e\r\nnot a merge\r\n")
    refusal = ballast("tokenize", "--tokenizer", vocabulary, CORPUS, status=2).stderr
    assert "gpt2-merges.txt', line 3" in refusal


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_ids_are_those_of_sentencepiece(kind, tmp_path):
    model = tmp_path / "tokenizer.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_prefix=model.with_suffix(""),
        model_type=kind,
        vocab_size=600,
        hard_vocab_limit=False,
        byte_fallback=kind == "bpe",
        remove_extra_whitespaces=kind != "bpe",
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_file=str(model))
    assert ids_of(TEXT, model, tmp_path) == reference.encode(TEXT)
    if kind == "bpe":
        assert long_text_ids(long_text(), model, tmp_path) == reference.encode(long_text())
    job = DENSE | {"tokenizer-type": "Llama2Tokenizer", "tokenizer-model": model}
    args = validate(job)["plan"]["args"]
    assert (args["vocab_size"], args["eod_id"]) == (reference.vocab_size(), reference.eos_id())


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_transformers_encodes_and_decodes_an_exported_sentencepiece(kind, tmp_path, transformers):
    model = tmp_path / "tokenizer.model"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS.read_text().splitlines()),
        model_prefix=model.with_suffix(""),
        model_type=kind,
        vocab_size=500,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    job = DENSE | {"tokenizer-type": "Llama2Tokenizer", "tokenizer-model": model, "train-iters": 1}
    run(job | {"save": tmp_path / "save"})
    reference = sentencepiece.SentencePieceProcessor(model_file=str(model))
    model.unlink()
    ballast("export", tmp_path / "save", "--out", tmp_path / "out")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert exported.eos_token_id == reference.eos_id()
    for text in ("a\nb é", "  two  spaces ", CORPUS.read_text()[:2000]):
        ids = exported.encode(text, add_special_tokens=False)
        assert ids == reference.encode(text)
        assert exported.decode(ids) == text
    generate = transformers.pipeline("text-generation", tmp_path / "out")
    assert generate("a\nb é", max_new_tokens=2)[0]["generated_text"].startswith("a\nb é")


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_tokenizers(name, tmp_path):
    from huggingface_hub import hf_hub_download

    files = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt")
    try:
        path, _, vocabulary, _ = (hf_hub_download(name, file) for file in files)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    expected = Tokenizer.from_file(path).encode(TEXT).ids
    assert ids_of(TEXT, path, tmp_path) == expected
    assert name != "openai-community/gpt2" or ids_of(TEXT, vocabulary, tmp_path) == expected


@pytest.fixture
def byte_job(tmp_path):
    """Its tokenizer has 256 entries, and an added end of text."""
    alphabet = {letter: id for id, letter in enumerate(sorted(pre.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.pre_tokenizer = WORDS
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return DENSE | {"tokenizer-type": "PretrainedFromHF", "tokenizer-name-or-path": tmp_path}


def test_the_embedding_needs_a_row_for_an_added_token(byte_job):
    refusal = validate(byte_job | {"padded-vocab-size": 256}, status=2)["diagnostics"][0]["message"]
    assert "256 has too few rows for the tokenizer's 257 ids" in refusal
    for given, expected in [
        ({}, (257, 384)),
        ({"padded-vocab-size": 320}, (257, 320)),
        ({"vocab-size": 400}, (400, 512)),
        ({"vocab-size": 400, "padded-vocab-size": 320}, (320, 320)),
    ]:
        args = validate(byte_job | given)["plan"]["args"]
        assert (args["vocab_size"], args["padded_vocab_size"], args["eod_id"]) == (*expected, 256)


def test_a_tokenizer_that_is_elsewhere_is_a_note_until_the_job_runs_here(byte_job, tmp_path):
    job = byte_job | {"tokenizer-name-or-path": tmp_path / "absent", "vocab-size": 300}
    notes = [
        said for said in validate(job)["diagnostics"] if said["flags"] == ["tokenizer-name-or-path"]
    ]
    assert [said["severity"] for said in notes] == ["NOTE"]
    assert "absent': No such file" in ballast("run", *flags(job), status=2).stderr


def test_code_beside_a_tokenizer_is_not_run(tmp_path):
    (tmp_path / "tokenization.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"auto_map": {"AutoTokenizer": ["tokenization.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert "never run" in ballast("tokenize", "--tokenizer", tmp_path, CORPUS, status=2).stderr
    assert not (tmp_path / "ran").exists()
