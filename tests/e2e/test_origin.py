"""A model comes out as it went in, as transformers sees it."""

import json
import shutil

import numpy as np
import pytest
from harness import CORPUS, DENSE, ballast, inspect, run, validate
from reference_models import (
    assert_same_logits,
    download,
    open_model,
    reference_logits,
    stored_tensors,
    tiny_model,
)
from tiny_tokenizers import END, END_OF_TURN, SIZE, START, byte_tokenizer

TUNE = {"seq-length": 16, "micro-batch-size": 2, "train-iters": 4, "lr": 1e-4}
TUNE |= {"data-path": CORPUS, "threads-per-rank": 1}
TEMPLATES = {"default": "{{ messages[0].content }}<|end|>", "tool_use": "{{ tools }}"}


def settings_of(folder, transformers):
    config = transformers.AutoConfig.from_pretrained(folder).to_dict()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return {
        "config": {key: value for key, value in config.items() if key != "_name_or_path"},
        "generation": transformers.GenerationConfig.from_pretrained(folder).to_dict(),
        "class": type(tokenizer),
        "template": tokenizer.chat_template,
        "length": tokenizer.model_max_length,
        "side": tokenizer.padding_side,
        "roles": tokenizer.special_tokens_map,
        "special": sorted(tokenizer.all_special_tokens),
        "ids": tokenizer("Hi<|end|> é").input_ids,
    }


@pytest.fixture
def origin(tmp_path, transformers):
    folder = tmp_path / "origin"
    model = tiny_model("llama", vocab_size=SIZE, eos_token_id=END_OF_TURN, attention_dropout=0.25)
    model.generation_config.update(eos_token_id=[END_OF_TURN, END], do_sample=True, top_p=0.9)
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(adds_start=True),
        eos_token="<|endoftext|>",
        additional_special_tokens=["<|end|>"],
        model_max_length=77,
        padding_side="left",
        chat_template=TEMPLATES,
    ).save_pretrained(folder)
    return folder


def test_settings_travel_through_resumes_after_the_origin_is_gone(origin, tmp_path, transformers):
    want = settings_of(origin, transformers)
    assert want["template"] == TEMPLATES
    first, second = tmp_path / "first", tmp_path / "second"
    run(TUNE | {"load": origin, "save": first, "exit-interval": 1})
    shutil.rmtree(origin)
    run(TUNE | {"load": first, "save": second, "exit-interval": 2})
    shutil.rmtree(first)
    run(TUNE | {"load": second, "save": second, "save-interval": 1, "keep-checkpoints": 1})
    args = inspect(second)["args"]
    assert (args["hidden_dropout"], args["attention_dropout"]) == (0, 0.25)
    ballast("export", second, "--out", tmp_path / "out")
    assert settings_of(tmp_path / "out", transformers) == want

    (second / "iter_0000004/tokenizer/tokenizer_config.json").write_text("{}")
    assert "tokenizer_config.json" in ballast("inspect", second, status=2).stderr


def test_an_export_changes_what_the_job_changed_and_no_more(origin, tmp_path, transformers):
    want = settings_of(origin, transformers)
    run(TUNE | {"load": origin, "save": tmp_path / "save", "rotary-base": 900, "eod-id": START})
    ballast("export", tmp_path / "save", "--out", tmp_path / "out")
    want["config"]["rope_parameters"]["rope_theta"] = 900
    want["config"]["eos_token_id"] = [START, END_OF_TURN]
    want["generation"]["eos_token_id"] = [START, END_OF_TURN, END]
    got = settings_of(tmp_path / "out", transformers)
    assert got["roles"]["eos_token"] == "<s>"
    for part in ("config", "generation", "template", "length"):
        assert got[part] == want[part]
    assert_same_logits(tmp_path / "save", open_model(tmp_path / "out"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_folders_that_windows_saved_again_come_out_clean(origin, tmp_path, transformers, encoding):
    def save_again(folder):
        for file in [*folder.rglob("*.json"), *folder.rglob("*.jinja")]:
            file.write_text(file.read_text(), encoding=encoding, newline="\r\n")

    want = settings_of(origin, transformers)
    save_again(origin)
    run(TUNE | {"load": origin, "save": tmp_path / "save"})
    save_again(tmp_path / "save")
    for source in (origin, tmp_path / "save"):
        ballast("export", source, "--out", tmp_path / f"{source.name}-out")
        assert settings_of(tmp_path / f"{source.name}-out", transformers) == want


def test_documents_and_prompts_get_the_tokenizers_start_token(origin, tmp_path):
    corpus, text = tmp_path / "hi.jsonl", tmp_path / "hi.txt"
    corpus.write_text('{"text": "Hi"}\n' * 40)
    text.write_text("Hi")
    without = "--tokenizer-hf-no-include-special-tokens"

    def preprocessed(path, *words):
        words = ["--input", path, "--tokenizer", origin, "--append-eod", *words]
        ballast("preprocess", *words, "--output-prefix", tmp_path / "p")
        return np.fromfile(tmp_path / "p_text_document.bin", np.uint16).tolist()

    assert preprocessed(text) == [START, 72, 105, END]
    assert preprocessed(corpus, without) == [72, 105, END] * 40
    assert preprocessed(corpus) == [START, 72, 105, END] * 40
    job = TUNE | {"load": origin, "train-iters": 1}
    indexed = run(job | {"data-path": tmp_path / "p_text_document"}).digest
    assert run(job | {"data-path": corpus}).digest == indexed
    assert run(job | {"data-path": corpus, without[2:]: True}).digest != indexed
    assert ballast("tokenize", text, "--tokenizer", origin).stdout == "72 105\n"

    def printed(*words):
        return json.loads(ballast(*words, "--json").stdout)

    score = ["score", origin, "--text", text]
    assert printed(*score) == printed("score", origin, "--tokens", f"{START},72,105")
    assert printed(*score, without) == printed("score", origin, "--tokens", "72,105")
    greedy = printed(
        "generate", origin, "--prompt", "Hi", "--temperature", 0, "--max-new-tokens", 1
    )
    assert greedy["ids"] == [reference_logits(open_model(origin), [START, 72, 105])[-1].argmax()]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def said(folder, severity, status=0):
    report = validate(TUNE | {"load": folder}, status)
    return " ".join(one["message"] for one in report["diagnostics"] if one["severity"] == severity)


def test_a_head_that_differs_from_a_tied_embedding_is_kept(origin, tmp_path):
    model = open_model(origin)
    edit_config(origin, tie_word_embeddings=True)
    assert "so the two are untied" in said(origin, "WARNING")
    assert_same_logits(origin, model)
    run(TUNE | {"load": origin, "save": tmp_path / "save", "lr": 0})
    ballast("export", tmp_path / "save", "--out", tmp_path / "out")
    assert not open_model(tmp_path / "out").config.tie_word_embeddings
    assert_same_logits(tmp_path / "out", model)


def test_what_would_change_the_function_is_refused_or_named(origin, torch):
    from safetensors.torch import save_file

    held = stored_tensors(origin)
    held["lm_head.weight"] = held["model.embed_tokens.weight"].clone()
    held["model.layers.0.self_attn.sinks"] = torch.ones(4)
    save_file({name: t.bfloat16() for name, t in held.items()}, origin / "model.safetensors")
    edit_config(origin, tie_word_embeddings=True)
    assert "untied" not in said(origin, "WARNING")
    assert "'model.layers.0.self_attn.sinks'" in said(origin, "WARNING")
    assert "is in bf16, and the job trains and exports it in fp32" in said(origin, "NOTE")
    edit_config(origin, is_causal=False)
    assert "is_causal" in said(origin, "ERROR", status=2)


LLAMA = DENSE | {"swiglu": True, "normalization": "RMSNorm", "position-embedding-type": "rope"}
LLAMA |= {"disable-bias-linear": True, "num-experts": 4, "moe-ffn-hidden-size": 24}
DEEPSEEK = LLAMA | {"multi-latent-attention": True, "qk-layernorm": True, "norm-epsilon": 1e-6}


@pytest.mark.parametrize(
    ("job", "keys"),
    [
        (DENSE | {"hidden-dropout": 0}, {"n_ctx": 16, "resid_pdrop": 0, "attn_pdrop": 0.1}),
        (
            LLAMA | {"moe-router-pre-softmax": True},
            {"qkv_bias": True, "shared_expert_intermediate_size": 24},
        ),
        (
            DEEPSEEK | {"moe-router-score-function": "sigmoid"},
            {"num_nextn_predict_layers": 0, "n_shared_experts": 1},
        ),
    ],
)
def test_an_export_has_what_its_familys_published_models_have(job, keys, tmp_path):
    run(job | {"train-iters": 1, "save": tmp_path / "save"})
    ballast("export", tmp_path / "save", "--out", tmp_path / "out")
    assert keys.items() <= json.loads((tmp_path / "out/config.json").read_text()).items()


@pytest.mark.downloads
def test_smollm2_is_tuned_stopped_resumed_and_still_ends_its_answers(tmp_path, transformers):
    base, save, out = (tmp_path / name for name in ("base", "save", "out"))
    base.mkdir()
    download("HuggingFaceTB/SmolLM2-135M-Instruct", base)
    want = settings_of(base, transformers)
    job = {"data-path": CORPUS, "split": 1, "seq-length": 64, "micro-batch-size": 2, "lr": 2e-5}
    job |= {"train-iters": 4, "bf16": True, "save": save, "keep-checkpoints": 1}
    assert run(job | {"load": base, "exit-interval": 2}).column("lm_loss")[0] < 5
    shutil.rmtree(base)
    assert run(job | {"load": save}).column("iteration") == ["3", "4"]
    ballast("export", save, "--out", out)
    shutil.rmtree(save)
    assert settings_of(out, transformers) == want

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    question = [{"role": "user", "content": "What is the capital of France? Be brief."}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    answer = open_model(out).generate(**prompt, max_new_tokens=100)[0, prompt.input_ids.shape[1] :]
    assert "Paris" in tokenizer.decode(answer)
    assert answer[-1] == tokenizer.eos_token_id
    shutil.rmtree(out)
