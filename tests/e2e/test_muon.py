"""Muon against PyTorch's, in each layout, and through checkpoints."""

import copy
import functools

import numpy as np
import pytest
from harness import DENSE, MOE, SPREAD, ballast, flags, inspect, run, validate
from reference_models import gradients_by_logical_name, import_torch
from saved_tensors import tensors
from tuning import TUNE, chat_model, chat_tokenizer, conversations, write_records

MUON = {"optimizer": "muon", "muon-extra-scale-factor": 0.2}
FP32 = {"muon-fp32-matmul-prec": "highest"}
TWO = {"world-size": 2}
LAYOUTS = {
    "data": TWO,
    "sharded": TWO | {"use-megatron-fsdp": True},
    "tensor": TWO | {"tensor-model-parallel-size": 2, "sequence-parallel": True},
    "expert": TWO | {"expert-model-parallel-size": 2},
    "pipeline": TWO | {"pipeline-model-parallel-size": 2},
}
STEPS, RATE, DECAY = 10, 0.01, 0.1


def train_with_pytorch(model, records, **muon):
    """Every step takes all the records. Returns the losses."""
    torch = import_torch()
    named = dict(model.named_parameters())
    hidden = [p for name, p in named.items() if p.ndim == 2 and ".layers." in name]
    tables = [p for name, p in named.items() if p.ndim == 2 and ".layers." not in name]
    vectors = [p for p in named.values() if p.ndim == 1]
    groups = [{"params": tables}, {"params": vectors, "weight_decay": 0}]
    optimizers = [
        torch.optim.Muon(hidden, lr=RATE, weight_decay=DECAY, **muon),
        torch.optim.AdamW(groups, lr=RATE, weight_decay=DECAY),
    ]
    encode = functools.partial(
        chat_tokenizer().apply_chat_template, return_assistant_tokens_mask=True
    )
    losses = []
    for _ in range(STEPS):
        model.zero_grad()
        terms = []
        for record in map(encode, (record["messages"] for record in records)):
            ids, trained = torch.tensor(record["input_ids"]), record["assistant_masks"][1:]
            logits = model(ids[None]).logits[0, :-1]
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            terms.append(each[torch.tensor(trained) == 1])
        loss = torch.cat(terms).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"muon-nesterov": True, "muon-scale-mode": "shape_scaling"}, {}),
        ({"muon-extra-scale-factor": 0.2}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
    ],
)
def test_ten_steps_match_pytorchs(ours, theirs, tmp_path, monkeypatch):
    model, records = chat_model("dense", tmp_path / "base"), conversations(8)
    job = TUNE | {"load": tmp_path / "base", "global-batch-size": 8, "train-iters": STEPS}
    job |= {"data-path": write_records(tmp_path / "data.jsonl", records)}
    job |= {"lr": RATE, "lr-decay-style": "constant", "weight-decay": DECAY, "optimizer": "muon"}
    job |= {"muon-coefficient-type": "simple", "muon-momentum": 0.95} | ours

    def weights_of(own):
        named = {name: p.detach() for name, p in own.named_parameters()}
        return {k: v.flatten().numpy() for k, v in gradients_by_logical_name(named).items()}

    def by_pytorch():
        own = copy.deepcopy(model)
        return train_with_pytorch(own, records, **theirs), weights_of(own)

    def by_ballast(name, precision):
        losses = run(job | precision | {"save": tmp_path / name}).column("lm_loss")
        saved = tensors(tmp_path / name / f"iter_{STEPS:07}")
        return losses, {key.removeprefix("master/"): values for key, values in saved.items()}

    def distance(one, other):
        """The most by which a tensor differs, as a share of its change in training."""
        norm, start = np.linalg.norm, weights_of(model)
        return max(norm(one[k] - other[k]) / norm(other[k] - start[k]) for k in start)

    losses, weights = by_pytorch()
    # PyTorch has no switch for iterating in fp32.
    monkeypatch.setattr(import_torch().Tensor, "bfloat16", lambda tensor: tensor.clone())
    exact_losses, exact_weights = by_pytorch()

    our_losses, our_weights = by_ballast("fp32", FP32)
    assert our_losses == pytest.approx(exact_losses, rel=1e-5)
    assert distance(our_weights, exact_weights) < 1e-3
    our_losses, our_weights = by_ballast("bf16", {})
    assert our_losses == pytest.approx(losses, rel=2e-3)
    assert 1e-3 < distance(our_weights, exact_weights) < 1.5 * distance(weights, exact_weights)


@functools.cache
def on_one_rank():
    return run(MOE | MUON | FP32 | {"train-iters": 10})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_trains_the_job_of_one_rank(layout):
    events = run(MOE | MUON | FP32 | {"train-iters": 10} | LAYOUTS[layout])
    for field in ("lm_loss", "grad_norm"):
        assert events.column(field) == pytest.approx(on_one_rank().column(field), rel=1e-4)


@pytest.mark.parametrize("biases", [False, True])
def test_reuse_compact_momentum_migration_and_a_resume_change_no_bit(biases, tmp_path):
    job = SPREAD | MUON | {"world-size": 4, "bf16": True, "quant-states": "fp8"}
    job |= {"disable-bias-linear": not biases}
    all_of_them = job | {"reuse-fp32-param": True, "save": tmp_path, "load": tmp_path}
    all_of_them |= {"enable-expert-placement": True, "expert-placement-freq": 2}
    first = run(all_of_them | {"exit-interval": 3})
    assert sum(plan["experts_moved"] for plan in first.of("placement")) > 0
    assert run(all_of_them).digest == run(job | {"use-distributed-optimizer": False}).digest


def test_a_checkpoint_moves_to_another_layout_and_keeps_no_second_moment_of_a_matrix(tmp_path):
    job = MOE | MUON | FP32 | {"train-iters": 10}
    run(job | LAYOUTS["tensor"] | {"save": tmp_path, "exit-interval": 5})
    assert inspect(tmp_path)["format_version"] == 4
    saved = tensors(tmp_path / "iter_0000005")
    assert "exp_avg/layers.0.attention.query.weight" in saved
    assert "exp_avg_sq/layers.0.attention.query.weight" not in saved
    assert "exp_avg_sq/embedding.weight" in saved
    rest = run(job | LAYOUTS["pipeline"] | {"load": tmp_path})
    assert rest.column("lm_loss") == pytest.approx(on_one_rank().column("lm_loss")[5:], rel=1e-4)


@pytest.mark.parametrize(("saved", "resumed"), [({}, MUON), (MUON, {"optimizer": "adam"})])
def test_one_rules_state_is_not_resumed_by_the_other(saved, resumed, tmp_path):
    run(DENSE | saved | {"save": tmp_path, "exit-interval": 3})
    job = DENSE | resumed | {"load": tmp_path}
    assert "--no-load-optim" in ballast("run", *flags(job), status=2).stderr
    assert run(job | {"no-load-optim": True}).column("iteration") == ["4", "5", "6"]


def test_the_estimate_knows_muons_smaller_state_and_its_scratch():
    job = DENSE | MUON | {"hidden-size": 768, "train-iters": 1, "muon-num-ns-steps": 2} | FP32
    events, estimate = run(job), validate(job)["plan"]["memory"]
    assert events.memory("state_bytes") / int(events.of("summary")[0]["parameters"]) < 12.2
    assert int(estimate["state_bytes"]) == pytest.approx(events.memory("state_bytes"), rel=0.01)
    assert events.memory("peak_rss_bytes") <= int(estimate["peak_bytes"])


def test_upstreams_other_spellings_and_optimizers():
    plan = validate(DENSE | TWO | {"optimizer": "dist_muon", "muon-use-nesterov": True})["plan"]
    wanted = {"optimizer": "muon", "use_distributed_optimizer": True, "muon_nesterov": True}
    assert {name: plan["args"][name] for name in wanted} == wanted
    refusal = ballast("validate", *flags(DENSE | {"optimizer": "lion"}), status=2)
    assert "other than AdamW and Muon" in refusal.stdout + refusal.stderr
