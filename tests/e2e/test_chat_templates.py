"""Chat templates against transformers' `apply_chat_template`."""

import datetime
import importlib.util
import re
from pathlib import Path

import pytest
from harness import ballast, json_lines
from reference_models import download
from tiny_tokenizers import byte_tokenizer
from tuning import turns, write_records

TEMPLATES = sorted(Path(importlib.util.find_spec("trl").origin).parent.rglob("*.jinja"))
CONTROL_TOKEN = r"<[|｜][^<>'\"{} ]+>|<[a-z_]+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</?s>"  # noqa: RUF001
# These write copies of the messages and mark no answers, so they are refused.
REBUILD_MESSAGES = ["mistral_large_4", "mistral_medium_3_5"]
SYSTEM = [{"role": "system", "content": "Be brief."}]
CITY = {"type": "string", "description": 'Such as <Zürich> & "Bern".', "enum": ["a", "b"]}
PARAMETERS = {"city": CITY, "days": {"type": "integer", "description": "How many.", "default": 1.5}}
TOOL = {"name": "weather", "description": "Tells the weather."}
TOOL["parameters"] = {"type": "object", "properties": PARAMETERS, "required": ["city"]}
TOOLS = [{"type": "function", "function": TOOL}]
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 2, "units": [None, True]}}
CALLS = [{"id": "abcdefghi", "type": "function", "function": CALL}]
USE_OF_A_TOOL = [
    *turns("Is it warm?"),
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": '{"degrees": 21}'},
    {"role": "assistant", "content": "Yes, 21 degrees."},
]
CHAT = turns(" Hello, 世界!\n", "🙂 Hi ", "And {{ now }}?", "<think>\nHm.\n</think>\n\nNow it's a")
RECORDS = [
    {"messages": turns("Hello", "a")},
    {"messages": CHAT},
    {"messages": SYSTEM + CHAT},
    {"messages": CHAT[:2], "tools": TOOLS},
    {"messages": USE_OF_A_TOOL, "tools": TOOLS},
    {"messages": SYSTEM + USE_OF_A_TOOL, "tools": TOOLS},
]


def tokenize(records, folder, *words, status=0):
    data = write_records(folder / "data.jsonl", records)
    return ballast("tokenize", data, "--chat", "--tokenizer", folder, *words, status=status)


def trained_text(tokenizer, encoded):
    """Each run of trained tokens."""
    marks = "".join(map(str, encoded["trained"]))
    return [tokenizer.decode(encoded["ids"][slice(*m.span())]) for m in re.finditer("1+", marks)]


def tokenizer_for(template, folder, transformers, more_tokens=()):
    """Its tokens are bytes and the template's control tokens, so equal ids mean equal text."""
    inner = byte_tokenizer()
    inner.add_special_tokens(sorted({*re.findall(CONTROL_TOKEN, template), *more_tokens}))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="<|endoftext|>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def test_trl_ships_its_templates():
    assert len(TEMPLATES) >= 200


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_ids_and_marked_answers_are_those_of_transformers(path, tmp_path, transformers):
    template = path.read_text()
    tokenizer = tokenizer_for(template, tmp_path, transformers)
    marks_answers = bool(re.search(r"{%[-+]?\s*generation", template))
    today = datetime.date.today()
    accepted, wanted = [], []
    for record in RECORDS:
        try:
            want = tokenizer.apply_chat_template(
                record["messages"], record.get("tools"), return_assistant_tokens_mask=marks_answers
            )
        except Exception:  # A template may fail in any of Python's ways.
            assert "chat_template.jinja" in tokenize([record], tmp_path, status=2).stderr
            continue
        accepted.append(record)
        wanted.append(want)
    if path.stem in REBUILD_MESSAGES:
        assert "unclear where" in tokenize(accepted, tmp_path, status=2).stderr
        return
    result = tokenize(accepted, tmp_path, "--json", "--chat-template-date", today)
    for got, want in zip(json_lines(result.stdout), wanted, strict=True):
        assert tokenizer.decode(got["ids"]) == tokenizer.decode(want["input_ids"])
        assert got["ids"] == want["input_ids"]
        if marks_answers:
            assert got["trained"] == want["assistant_masks"]


def trained_by(name, record, folder, transformers):
    (path,) = [path for path in TEMPLATES if path.stem == name]
    tokenizer = tokenizer_for(path.read_text(), folder, transformers)
    result = tokenize([record], folder, "--json")
    return trained_text(tokenizer, json_lines(result.stdout)[0]), result.stderr


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("smollm2", "<|im_end|>"),
        ("qwen2_5", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("gemma3", "<end_of_turn>"),
        ("phi3", "<|end|>"),
        ("mistral", "<|endoftext|>"),
        ("deepseekv3", "<｜end▁of▁sentence｜>"),  # noqa: RUF001
    ],
)
def test_an_unmarked_answer_runs_from_its_header_to_its_end_token(
    name, end, tmp_path, transformers
):
    record = {"messages": turns("a", "a", "assistant", "It is long enough to differ.")}
    want = ["a" + end, "It is long enough to differ." + end]
    assert trained_by(name, record, tmp_path, transformers) == (want, "")


@pytest.mark.parametrize("name", ["llama3_1", "olmo3_instruct", "gemma4", "qwen2_5", "gptoss"])
def test_a_call_is_trained_without_its_header_or_its_result(name, tmp_path, transformers):
    runs, warnings = trained_by(name, RECORDS[4], tmp_path, transformers)
    call, answer = runs
    assert "Zürich" in call
    assert not re.search("assistant|model|degrees", call)
    assert "Yes, 21 degrees." in answer
    assert warnings == ""


@pytest.mark.parametrize(
    ("name", "record"), [("llama3", 3), ("deepseek_r1_distill", 4), ("idefics3", 1)]
)
def test_what_a_template_leaves_out_is_reported(name, record, tmp_path, transformers):
    assert "leaves out" in trained_by(name, RECORDS[record], tmp_path, transformers)[1]


# MindSpeed-LLM's templates.json gives these texts. Trained ones are in brackets.
@pytest.mark.parametrize(
    ("words", "text"),
    [
        (
            ["qwen3"],
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
            "⟦A<|im_end|>\n⟧",
        ),
        (
            ["qwen3", "--enable-thinking", "true"],
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n⟦<think>\n\n</think>\n\n"
            "A<|im_end|>\n⟧",
        ),
        (
            ["qwen"],
            "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n⟦A<|im_end|>⟧",
        ),
        (["deepseek2"], "<s>User: Q\n\nAssistant:⟦A<|endoftext|>⟧"),
    ],
)
def test_a_prompt_type_writes_upstreams_text(words, text, tmp_path, transformers):
    tokenizer_for("", tmp_path, transformers, ["<|im_start|>", "<|im_end|>"])
    shown = tokenize([{"instruction": "Q", "output": "A"}], tmp_path, "--prompt-type", *words)
    assert shown.stdout.partition("\n")[2] == text + "\n"


@pytest.mark.downloads
def test_a_published_tokenizer_gives_the_same_ids(tmp_path, transformers):
    download("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    record = {"messages": turns("Hello, 世界", "\n Hi 🙂", "And?", "No more.")}
    (got,) = json_lines(tokenize([record], tmp_path, "--json").stdout)
    assert got["ids"] == tokenizer.apply_chat_template(record["messages"])["input_ids"]
    answers = [text.strip() for text in trained_text(tokenizer, got)]
    assert answers == ["Hi 🙂<|im_end|>", "No more.<|im_end|>"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% include 'secrets.txt' %}", "include"),
        ("{{ messages.__class__.__mro__ }}", "undefined"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested too deeply"),
        ("{{ 'a' * 10 ** 12 }}", "64 MiB"),
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "nested too deeply"),
        ("\n\n{{ messages | sparkle }}", "line 3"),
        ("{{ messages[0].content }}{{ messages[1].content }}", "generation"),
    ],
    ids=range(8),
)
def test_a_template_is_bounded_and_refused_by_name(template, message, tmp_path, transformers):
    tokenizer_for("", tmp_path, transformers)
    (tmp_path / "mine.jinja").write_text(template)
    refused = tokenize(RECORDS[:1], tmp_path, "--chat-template", tmp_path / "mine.jinja", status=2)
    assert "mine.jinja" in refused.stderr
    assert message in refused.stderr


EXPRESSIONS = r"""
[1, 'a', none, true, 1.0, 1e-7, 1e22, (1,), {'k': "it's"}, 'é\n'] ~ ''
[-7 // 2, -7 % 3, 7 / 2, 2 ** 10, -2 ** 2, 1 < 2 < 2, 1 == 1.0, 'a' in 'cat', 3 not in [3]]
['aé世b'[1], 'aé世b'[::-1], 'abc'[-2:], [1, 2, 3][5:], [1, 2, 3][::2], 'é世' | length]
[' a  b '.split(), 'a,b,,c'.split(',', 2), 'a,b,c'.rsplit(',', 1), 'xxaxx'.strip('x')]
['éa bC'.title(), 'éA'.capitalize(), 'É'.lower(), 'ab'.startswith(('x', 'a')), 'éab'.find('b')]
{'b': [1.5, none], 'a': '<é>"\t'} | tojson ~ {'b': {}, 'a': [1]} | tojson(indent=2, sort_keys=true)
['é🙂' | tojson(ensure_ascii=true), [1, 2] | tojson(separators=(',', ':'))]
[missing | default('d'), '' | default('d', true), missing is defined, none is none, {} is mapping]
[messages | map(attribute='role') | list, messages | selectattr('role', 'eq', 'user') | list]
[[3, 1, 2] | sort, ['b', 'A'] | sort, {'b': 1, 'a': 2} | dictsort, [1, 2] | last, 'ab' | first]
['12' | int, 'x' | int, 1.9 | int, [0, 1] | reject | list, [1, 2] | join('-')]
['a\r\n\nb\n' | indent(2), 'a\n\nb\r' | indent('>', true, true)]
[0 or 'a', 1 and [], 'a' if false, range(5, 0, -2) | list, dict(a=1, **{'b': 2}), 'ab' * 2]
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
def test_an_expression_has_jinjas_value(expression, tmp_path, transformers):
    template = "{% generation %}  {{ " + expression + " }}\n  {% endgeneration %}\n"
    tokenizer = tokenizer_for(template, tmp_path, transformers)
    (got,) = json_lines(tokenize(RECORDS[:1], tmp_path, "--json").stdout)
    want = tokenizer.apply_chat_template(RECORDS[0]["messages"], tokenize=False)
    assert tokenizer.decode(got["ids"]) == want
