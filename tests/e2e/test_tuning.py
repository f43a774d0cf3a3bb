"""A tuning job from its start to its export: adapters, frozen models, resumes and answers."""

import json
import os
import shutil
import signal

import pytest
from fault_injection import HeldFile, staged_file
from harness import CORPUS, ballast, inspect, run, saved_steps, validate, wait_for
from reference_models import (
    TOKENS,
    assert_same_logits,
    download,
    open_model,
    reference_logits,
    tiny_model,
)
from saved_tensors import tensors
from tuning import TUNE, chat_model, chat_tokenizer, conversations, pairs, turns, write_records

LORA = {"lora-target-modules": "all-linear", "lora-r": 4, "lora-alpha": 8}
FUSED = LORA | {"lora-target-modules": "linear_qkv,linear_proj,linear_fc1,linear_fc2"}


def job_for(family, folder, stage="sft"):
    chat_model(family, folder / "base")
    data = write_records(folder / "data.jsonl", pairs(60) if stage == "dpo" else conversations(60))
    job = TUNE | {"stage": stage, "load": folder / "base", "data-path": data, "lr": 0.02}
    return job | {"train-iters": 6, "global-batch-size": 4}


def with_peft(base, adapters):
    import peft

    return peft.PeftModel.from_pretrained(open_model(base), adapters).eval()


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("dense", LORA),
        ("dense", FUSED | {"world-size": 2, "tensor-model-parallel-size": 2}),
        ("moe", LORA | {"world-size": 2, "expert-model-parallel-size": 2}),
        ("moe", FUSED),
        ("moe", LORA | {"lora-target-modules": "gate_up_proj:6,down_proj,q_proj"}),
    ],
)
def test_the_checkpoint_the_merged_model_and_the_peft_folder_agree(family, flags, tmp_path, torch):
    save, merged, adapters = (tmp_path / name for name in ("save", "merged", "adapters"))
    run(job_for(family, tmp_path) | flags | {"save": save})
    assert all(".lora_" in name for name in tensors(save / "iter_0000006"))
    ballast("export", save, "--out", merged)
    ballast("export", save, "--out", adapters, "--adapter")

    model = with_peft(tmp_path / "base", adapters)
    want = reference_logits(model)
    assert (want - reference_logits(open_model(tmp_path / "base"))).abs().max() > 0.1
    torch.testing.assert_close(reference_logits(open_model(merged)), want, rtol=0, atol=1e-4)
    assert_same_logits(save, model)
    assert_same_logits(adapters, model)


def test_gpt2s_transposed_layers_take_adapters(tmp_path):
    tiny_model("gpt2", n_embd=32, n_layer=2, n_head=4, vocab_size=257).save_pretrained(tmp_path)
    job = {"load": tmp_path, "save": tmp_path / "save", "data-path": CORPUS, "train-iters": 3}
    job |= {"tokenizer-type": "ByteTokenizer", "seq-length": 32, "micro-batch-size": 2, "lr": 0.02}
    run(job | LORA)
    ballast("export", tmp_path / "save", "--out", tmp_path / "adapters", "--adapter")
    assert_same_logits(tmp_path / "save", with_peft(tmp_path, tmp_path / "adapters"))


def test_a_peft_folder_that_is_more_than_lora_is_refused(tmp_path):
    import peft

    job = job_for("dense", tmp_path)
    config = peft.LoraConfig(target_modules=["q_proj"], use_dora=True)
    peft.get_peft_model(open_model(job["load"]), config).save_pretrained(tmp_path / "dora")
    report = validate(job | {"lora-load": tmp_path / "dora"}, status=2)
    assert "use_dora" in report["diagnostics"][0]["message"]


@pytest.mark.parametrize(("stage", "flags"), [("sft", LORA), ("dpo", LORA), ("dpo", {})])
def test_frozen_models_are_linked_once_and_outlive_their_origin(stage, flags, tmp_path):
    save, job = tmp_path / "save", job_for("dense", tmp_path, stage) | flags
    whole = run(job)
    if stage == "dpo":
        assert whole.column("lm_loss")[0] == pytest.approx(0.693147)
    saving = {"save": save, "save-interval": 1, "keep-checkpoints": 1}
    run(job | saving | {"exit-interval": 3})
    (kept,) = save.glob("*-*/model.safetensors")
    assert kept.samefile(job["load"] / "model.safetensors")
    shutil.rmtree(job["load"])
    rest = run(job | saving | {"load": save})
    assert rest.column("lm_loss") == whole.column("lm_loss")[3:]
    assert rest.digest == whole.digest
    assert (saved_steps(save), kept.exists()) == ([6], True)

    kept.unlink()
    report = validate(job | {"load": save, "train-iters": 8}, status=2)
    assert kept.parent.name in report["diagnostics"][0]["message"]


def test_dpo_after_sft_keeps_the_first_adapters_as_its_reference_in_any_layout(tmp_path):
    sft, save = tmp_path / "sft", tmp_path / "save"
    run(job_for("moe", tmp_path) | LORA | {"save": sft})
    job = job_for("moe", tmp_path, "dpo") | {"load": sft, "finetune": True, "lr": 3e-3}
    whole = run(job).column("lm_loss")
    assert whole[0] == pytest.approx(0.693147)
    spread = {"world-size": 2, "tensor-model-parallel-size": 2, "sequence-parallel": True}
    run(job | spread | {"save": save, "exit-interval": 3})
    shutil.rmtree(sft)
    shutil.rmtree(tmp_path / "base")
    spread = {"world-size": 2, "expert-model-parallel-size": 2}
    rest = run(job | spread | {"load": save, "finetune": False})
    assert rest.column("lm_loss") == pytest.approx(whole[3:], rel=1e-3)


def test_dpos_reference_moves_with_the_experts(tmp_path):
    job = job_for("moe", tmp_path, "dpo") | {"world-size": 2, "expert-model-parallel-size": 2}
    job |= {"use-distributed-optimizer": True, "train-iters": 12}
    moved = run(job | {"enable-expert-placement": True, "expert-placement-freq": 2})
    assert sum(plan["experts_moved"] for plan in moved.of("placement")) > 0
    assert moved.digest == run(job).digest


def test_a_killed_lora_job_with_packing_and_moving_experts_ends_the_same(cluster, tmp_path):
    job = job_for("moe", tmp_path) | LORA | {"pack": True, "train-iters": 24, "bf16": True}
    job |= {"world-size": 2, "expert-model-parallel-size": 2, "use-distributed-optimizer": True}
    job |= {"micro-batch-size": 1, "reuse-fp32-param": True, "recompute-activation-function": True}
    moving = job | {"enable-expert-placement": True, "expert-placement-freq": 3}
    job_id = cluster.submit(moving | {"save": tmp_path / "save", "save-interval": 8})
    held = HeldFile(staged_file(tmp_path / "save", job_id, 16, rank=1))
    worker = cluster.start_worker("--slots", 2)
    held.wait_until_wanted()
    os.kill(wait_for(worker.trainers, "the trainers")[0], signal.SIGKILL)
    events = cluster.watch(job_id)
    assert "Resumed after step 8 " in events.log
    assert sum(plan["experts_moved"] for plan in events.of("placement")) > 0
    assert events.digest == run(moving).digest == run(job).digest


def test_the_best_checkpoints_stay_across_a_resume(tmp_path):
    job = job_for("dense", tmp_path) | {"split": "1,3,0", "train-iters": 24, "lr": 0.03}
    job |= {"eval-interval": 2, "save-interval": 2, "save": tmp_path / "save"}
    job |= {"keep-checkpoints": 1, "keep-best-checkpoints": 2, "lr-decay-style": "constant"}
    evaluations = run(job | {"exit-interval": 16}).of("eval") + run(job).of("eval")
    losses = {int(e["iteration"]): e["lm_loss"] for e in evaluations}
    best = sorted(losses, key=losses.get)[:2]
    assert 24 not in best
    assert saved_steps(tmp_path / "save") == [*sorted(best), 24]


@pytest.mark.parametrize("family", ["dense", "moe"])
def test_generate_answers_as_transformers_does(family, tmp_path, torch):
    model = chat_model(family, tmp_path)
    asked = [{"role": "system", "content": "S"}, *turns("Hello")]
    prompt = chat_tokenizer().apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    want = model.generate(torch.tensor([prompt]), max_new_tokens=30, do_sample=False)[0]
    words = ["--chat", "--system", "S", "--prompt", "Hello", "--temperature", 0, "--json"]
    answer = json.loads(ballast("generate", tmp_path, *words, "--max-new-tokens", 30).stdout)
    assert answer["ids"] == want[len(prompt) :].tolist()


def test_score_prints_the_perplexity(tmp_path, torch):
    model, tokens = chat_model("dense", tmp_path), torch.tensor([TOKENS])
    scores = ballast("score", tmp_path, "--tokens", ",".join(map(str, TOKENS)), "--json").stdout
    want = model(tokens, labels=tokens).loss.exp().item()
    assert json.loads(scores)["perplexity"] == pytest.approx(want, rel=1e-4)


def test_a_given_template_travels_to_the_export(tmp_path, transformers):
    job = job_for("dense", tmp_path) | {"prompt-type": "alpaca", "seq-length": 200}
    run(job | {"save": tmp_path / "save", "train-iters": 1, "max-position-embeddings": 200})
    ballast("export", tmp_path / "save", "--out", tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    text = tokenizer.apply_chat_template(turns("Q"), add_generation_prompt=True, tokenize=False)
    assert text.endswith("### Instruction:\nQ\n\n### Response:\n")


@pytest.mark.downloads
def test_smollm2_with_lora_holds_2_7_bytes_a_parameter_within_its_estimate(tmp_path):
    download("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path)
    text = CORPUS.read_text()
    records = [{"messages": turns(text[:size], text[size : 3 * size])} for size in (50, 400)]
    job = TUNE | {"load": tmp_path, "data-path": write_records(tmp_path / "a.jsonl", records)}
    job |= {"lora-target-modules": "all-linear", "lora-r": 16, "bf16": True, "seq-length": 512}
    job |= {"train-iters": 1, "save": tmp_path / "save"}
    plan, events = validate(job)["plan"], run(job)
    assert int(plan["parameters"]) == 134_515_008
    assert int(plan["adapter_parameters"]) == 4_884_480  # PEFT's count.
    assert events.memory("state_bytes") <= 2.7 * 134_515_008
    assert events.memory("peak_rss_bytes") <= int(plan["memory"]["peak_bytes"])
    assert inspect(tmp_path / "save")["weights_digest"] == events.digest
