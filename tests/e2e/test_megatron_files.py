"""Megatron's checkpoints in forms that it cannot write on a CPU, and damaged or hostile ones."""

import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import transformers
from harness import ENDLESS, ballast, inspect, run, validate, wait_for
from megatron_files import ARGS, random_weights, save_dist, save_torch
from saved_tensors import tensors

MIXED = ARGS | {"moe_layer_freq": [0, 1, 1, 1]}
LEGACY = ARGS | {"moe_use_legacy_grouped_gemm": True}
JOB = {"mock-data": True, "seq-length": 8, "micro-batch-size": 2, "threads-per-rank": 1}
JOB |= {"train-iters": 4, "lr": 0}
TP = {"world-size": 2, "tensor-model-parallel-size": 2, "sequence-parallel": True}
PP = {"world-size": 2, "pipeline-model-parallel-size": 2}
EP = {"world-size": 2, "expert-model-parallel-size": 2}
ONE_EACH = [[0], [1], [2], [3]]
# Each has the arguments, how they are saved, and how Ballast runs.
FORMS = {
    "grouped experts in virtual stages": (
        MIXED,
        {"tp": 2, "pp": 2, "ep": 2, "chunks": ONE_EACH},
        {},
    ),
    "whole experts under TP": (ARGS, {"tp": 2, "ep": 4, "etp": 1}, PP),
    "an empty first stage": (MIXED, {"pp": 3, "chunks": [[], [0, 1, 2], [3]]}, EP),
    "packed experts": (LEGACY, {"tp": 2, "ep": 2}, TP),
    "stacked layers": (ARGS, {"singletons": False}, EP),
    "numbered layers": (MIXED, {"singletons": False}, TP),
    "numbered experts": (MIXED, {"singletons": True}, PP),
}
RANK_FILE = "iter_0000003/mp_rank_00/model_optim_rng.pt"
WEIGHTS = random_weights(ARGS)


def assert_loads(folder, weights, job, save):
    run(JOB | job | {"load": folder, "save": save})
    held = tensors(save / "iter_0000004")
    assert {key for key in held if key.startswith("master/")} == {f"master/{k}" for k in weights}
    for name, values in weights.items():
        assert (held[f"master/{name}"] == values.float().numpy().ravel()).all(), name


def said(job, severity, status=0):
    found = validate(JOB | job, status=status)["diagnostics"]
    return " ".join(one["message"] for one in found if one["severity"] == severity)


def assert_refused(folder, *words):
    messages = [said({"load": folder}, "ERROR", status=2)]
    messages.append(ballast("inspect", folder, status=2).stderr)
    messages.append(ballast("score", folder, "--tokens=1,2", status=2).stderr)
    for message in messages:
        assert all(word in message for word in words), message


@pytest.mark.parametrize("name", FORMS)
def test_every_tensor_arrives(name, tmp_path):
    args, form, layout = FORMS[name]
    weights = random_weights(args)
    (save_dist if "singletons" in form else save_torch)(tmp_path / "in", weights, args, **form)
    assert_loads(tmp_path / "in", weights, layout, tmp_path / "out")
    ours, theirs = inspect(tmp_path / "out"), inspect(tmp_path / "in")
    assert theirs["weights_digest"] == ours["weights_digest"]
    assert (int(theirs["iteration"]), int(theirs["consumed_samples"])) == (3, 12)
    assert int(ours["consumed_samples"]) == 16


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_views_and_parameters_in_16_bits_are_read_as_pytorch_reads_them(dtype, tmp_path):
    weights = {name: values.to(dtype) for name, values in WEIGHTS.items()}

    def disguise(state):
        model = state["model"]
        for index, (key, value) in enumerate(model.items()):
            if key.endswith("weight") and value is not None and value.dim() == 2:
                model[key] = torch.cat([value, value], dim=1).T.contiguous()[value.shape[1] :].T
                model[key].tensor_model_parallel = True
                model[key] = torch.nn.Parameter(model[key]) if index % 2 else model[key]

    save_torch(tmp_path / "in", weights, ARGS, edit=disguise)
    assert_loads(tmp_path / "in", weights, TP, tmp_path / "out")


def bytes_read_by(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


@pytest.mark.parametrize("save", [save_torch, save_dist])
def test_a_rank_reads_only_its_share(cluster, save, tmp_path):
    args = ARGS | {"hidden_size": 256, "moe_ffn_hidden_size": 1024}
    weights = random_weights(args)
    size = sum(values.nbytes for values in weights.values())
    worker = cluster.start_worker("--slots", 4)
    job = JOB | ENDLESS | PP | EP | {"world-size": 4, "load": save(tmp_path / "in", weights, args)}
    job_id = cluster.submit(job)
    wait_for(lambda: int(cluster.status(job_id)["iteration"]) > 3, "a step", 0.2)
    shares = [bytes_read_by(pid) / size for pid in worker.trainers()]
    cluster.call("cancel", job_id, "--force")
    assert len(shares) == 4
    assert all(0.24 < share < 0.3 for share in shares), shares


def test_score_generate_and_export_agree_with_transformers(tmp_path):
    folder, tokens = save_torch(tmp_path / "in", WEIGHTS, ARGS, tp=2, ep=2), [5, 9, 33, 2, 60]
    ballast("export", folder, "--out", tmp_path / "out")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert model.config.rms_norm_eps == ARGS["layernorm_epsilon"]
    keys = model.model.layers[3].self_attn.k_proj.weight
    assert torch.equal(keys, WEIGHTS["layers.3.attention.key.weight"])
    logprobs = model(torch.tensor([tokens])).logits[0].log_softmax(-1).detach()
    scores = json.loads(ballast("score", folder, f"--tokens={tokens}", "--json").stdout)
    assert scores["logprobs"] == pytest.approx(logprobs[range(4), tokens[1:]].tolist(), abs=1e-5)
    words = ["--prompt", " ".join(map(str, tokens)), "--temperature=0", "--max-new-tokens=1"]
    assert ballast("generate", folder, *words).stdout.split()[-1] == str(int(logprobs[-1].argmax()))


def test_what_is_left_is_named(tmp_path):
    args = ARGS | {"decoupled_lr": 0.1, "tokenizer_type": "Llama2Tokenizer"}
    folder = save_torch(tmp_path, WEIGHTS, args | {"tokenizer_model": "/gone/tokenizer.model"})
    warnings = said({"load": folder}, "WARNING")
    for words in ("optimizer state is left", "--decoupled-lr 0.1", "Llama2Tokenizer"):
        assert words in warnings
    assert "order of the samples" in said({"load": folder}, "NOTE")
    assert "optimizer" not in said({"load": folder, "finetune": True}, "WARNING")
    assert "checkpoint has 16" in said({"load": folder, "hidden-size": 32}, "ERROR", status=2)


@pytest.mark.parametrize("is_beside", [False, True])
def test_the_tokenizer_is_found_where_it_was_or_beside_the_checkpoint(is_beside, tmp_path):
    ids = {"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}
    vocabulary, merges = tmp_path / "vocab.json", tmp_path / "merges.txt"
    vocabulary.write_text(json.dumps(ids))
    merges.write_text("#version: 0.2\na b\n")
    args = ARGS | {"tokenizer_type": "GPT2BPETokenizer", "vocab_size": None}
    args |= {"vocab_file": str(vocabulary), "merge_file": str(merges)}
    folder = save_torch(tmp_path / "in", WEIGHTS, args)
    for file in (vocabulary, merges) if is_beside else ():
        file.rename(folder / file.name)
    (tmp_path / "text").write_text("abba")
    want = ballast("score", folder, "--tokens=2,1,0").stdout
    assert ballast("score", folder, "--text", tmp_path / "text").stdout == want
    for _ in range(2):  # The second run finds its own checkpoint, and has no step left.
        run(JOB | {"load": folder, "save": tmp_path / "out"})
    assert inspect(tmp_path / "out")["args"]["eod_id"] == ids["<|endoftext|>"]


def test_a_schedule_that_megatron_had_loaded_is_the_one_that_goes_on(tmp_path):
    schedule = {"max_lr": 0.008, "min_lr": 0.0, "lr_decay_style": "linear", "num_steps": 12}
    schedule |= {"lr_warmup_steps": 0, "lr_decay_steps": 32}
    args = ARGS | {"lr": 0.5, "train_iters": 100, "use_checkpoint_opt_param_scheduler": True}
    save_torch(tmp_path, WEIGHTS, args, edit=lambda s: s.update(opt_param_scheduler=schedule))
    events = run(JOB | {"load": tmp_path, "use-checkpoint-opt_param-scheduler": True})
    assert events.column("learning_rate") == pytest.approx([0.008 * (1 - 12 / 32)])


def test_a_release_counts_from_step_0(tmp_path):
    save_dist(tmp_path, WEIGHTS, ARGS)
    (tmp_path / "iter_0000003").rename(tmp_path / "release")
    assert_refused(tmp_path, "latest_checkpointed_iteration.txt", "'3'")
    (tmp_path / "latest_checkpointed_iteration.txt").write_bytes(b"\xef\xbb\xbfrelease\r\n")
    assert len(run(JOB | {"load": tmp_path}).of("step")) == 4


def test_adapters_keep_their_base_when_megatrons_folder_is_gone(tmp_path):
    folder = save_torch(tmp_path / "in", WEIGHTS, ARGS, tp=2)
    want = ballast("score", folder, "--tokens=1,2,3").stdout
    job = {"load": folder, "finetune": True, "lora-target-modules": "linear_qkv"}
    run(JOB | job | {"save": tmp_path / "out"})
    shutil.rmtree(folder)
    assert ballast("score", tmp_path / "out", "--tokens=1,2,3").stdout == want


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"qk_l2_norm": True, "no_rope_freq": [1, 0]}, ["--qk-l2-norm", "--no-rope-freq 1 0"]),
        ({"position_embedding_type": "alibi"}, ["--position-embedding-type alibi"]),
        ({"moe_router_load_balancing_type": "sinkhorn"}, ["sinkhorn"]),
        ({"spec": ["mine.layers", "spec\x1b[2J"]}, ["--spec mine.layers spec\\x1b"]),
        ({"hidden_size": 2**40}, ["--hidden-size"]),
        ({"qk_layernorm": False}, ["_layernorm.weight", "no use"]),
        ({"add_qkv_bias": True}, ["lacks", "linear_qkv.bias"]),
        ({"kv_channels": 8}, ["linear_proj.weight", "16 x 32]"]),
    ],
)
def test_another_model_than_ballast_would_compute_is_refused(change, words, tmp_path):
    for save in (save_torch, save_dist):
        assert_refused(save(tmp_path / save.__name__, WEIGHTS, ARGS | change), *words)


class Command:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_in_a_pickle_is_run(tmp_path):
    folder = save_torch(tmp_path / "in", WEIGHTS, ARGS | {"hook": Command(tmp_path / "ran")})
    assert int(inspect(folder)["parameters"]) == sum(values.numel() for values in WEIGHTS.values())
    assert not (tmp_path / "ran").exists()


def flip_a_weight(file):
    data, values = file.read_bytes(), WEIGHTS["final_norm.weight"].numpy().tobytes()
    file.write_bytes(data.replace(values, bytes([values[0] ^ 1]) + values[1:]))


def compress(file):
    with zipfile.ZipFile(file) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def make_a_pipe(file):
    file.unlink()
    os.mkfifo(file)


DAMAGE = {
    "checksum": flip_a_weight,
    "missing": Path.unlink,
    "truncated": lambda file: file.write_bytes(b""),
    "regular file": make_a_pipe,
    "Copy the checkpoint again": lambda file: file.write_bytes(file.read_bytes()[:-100]),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_by_name(cause, tmp_path):
    second = "iter_0000003/mp_rank_01/model_optim_rng.pt"
    DAMAGE[cause](save_torch(tmp_path / "torch", WEIGHTS, ARGS, tp=2) / second)
    assert_refused(tmp_path / "torch", second, cause)
    DAMAGE[cause](save_dist(tmp_path / "dist", WEIGHTS, ARGS) / "iter_0000003/__0_0.distcp")
    assert_refused(tmp_path / "dist", "__0_0.distcp", cause)


def test_a_checkpoint_without_its_first_rank_is_still_known_as_megatrons(tmp_path):
    shutil.rmtree((save_torch(tmp_path, WEIGHTS, ARGS, tp=2) / RANK_FILE).parent)
    assert_refused(tmp_path, RANK_FILE, "missing")


def test_an_archive_that_was_packed_again_is_refused(tmp_path):
    compress(save_torch(tmp_path, WEIGHTS, ARGS) / RANK_FILE)
    assert_refused(tmp_path, RANK_FILE, "compressed")


def first_item(metadata):
    return next(iter(metadata.storage_data.values()))


def chunks_of(metadata):
    return metadata.state_dict_metadata["embedding.word_embeddings.weight"].chunks


FORGERIES = {
    "no file of its folder": lambda m: setattr(first_item(m), "relative_path", "../outside"),
    "transformed": lambda m: setattr(first_item(m), "transform_descriptors", ["stream.zstd/1"]),
    "shares its bytes": lambda m: setattr(first_item(m), "length", 10**9),
    "leave a gap": lambda m: setattr(chunks_of(m)[0], "sizes", torch.Size([32, 16])),
    "outside it": lambda m: setattr(chunks_of(m)[0], "sizes", torch.Size([65, 16])),
    "listed twice": lambda m: chunks_of(m).append(chunks_of(m)[0]),
}


@pytest.mark.parametrize("cause", FORGERIES)
def test_forged_metadata_is_refused(cause, tmp_path):
    file = save_dist(tmp_path, WEIGHTS, ARGS) / "iter_0000003/.metadata"
    metadata = pickle.loads(file.read_bytes())
    FORGERIES[cause](metadata)
    file.write_bytes(pickle.dumps(metadata))
    assert_refused(tmp_path, ".metadata", cause)
