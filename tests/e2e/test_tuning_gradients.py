"""The losses and gradients of SFT, LoRA and DPO against transformers with PEFT."""

import copy
import functools
import re

import pytest
from harness import run
from reference_models import gradients_by_logical_name, import_torch
from saved_tensors import tensors
from tuning import TUNE, chat_model, chat_tokenizer, conversations, pairs, turns, write_records

RECORDS = 7  # No micro-batch size or layout divides it, so some rows are empty.
# With these rates the weights stay, and the first moment is the gradient.
PROBE = TUNE | {"lr": 0, "adam-beta1": 0, "clip-grad": 0, "num-epochs": 1, "global-batch-size": 8}
TWO = {"world-size": 2}
RECOMPUTE = {"recompute-granularity": "full", "recompute-method": "uniform"}
RECOMPUTE |= {"recompute-num-layers": 1}
LAYOUTS = {
    "rows-of-1": {"micro-batch-size": 1},
    "rows-of-8": {"micro-batch-size": 8},
    "packed": {"pack": True} | RECOMPUTE,
    "tensor": TWO | {"tensor-model-parallel-size": 2},
    "sequence": TWO | {"tensor-model-parallel-size": 2, "sequence-parallel": True, "pack": True},
    "pipeline": TWO | {"pipeline-model-parallel-size": 2} | RECOMPUTE,
    "data": TWO | {"use-distributed-optimizer": True, "overlap-grad-reduce": True, "pack": True},
    "expert": TWO | {"expert-model-parallel-size": 2},
}
# A dense model has no experts to spread, and experts need sequence parallelism.
STAND_INS = {("dense", "expert"): TWO, ("moe", "tensor"): LAYOUTS["sequence"] | {"pack": False}}
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]


def answer_log_probabilities(model, messages):
    torch = import_torch()
    encoded = chat_tokenizer().apply_chat_template(messages, return_assistant_tokens_mask=True)
    ids, is_answer = torch.tensor(encoded["input_ids"]), torch.tensor(encoded["assistant_masks"])
    chosen = model(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[:, 0]
    return chosen[is_answer[1:] == 1]


def sft_loss(model, records):
    answers = [answer_log_probabilities(model, record["messages"]) for record in records]
    return -import_torch().cat(answers).mean()


def dpo_losses(model, reference, records, kind="sigmoid", beta=0.1, smoothing=0.0, ftx=0.0):
    """Each pair's loss and margin, from the papers' formulas."""
    torch = import_torch()
    losses, margins = [], []
    for record in records:
        sides = [turns(record["prompt"], record[side]) for side in ("chosen", "rejected")]
        own = [answer_log_probabilities(model, side) for side in sides]
        with torch.no_grad():
            theirs = [answer_log_probabilities(reference, side) for side in sides]
        total = torch.mean if kind == "ipo" else torch.sum
        z = total(own[0] - theirs[0]) - total(own[1] - theirs[1])
        log_sigmoid = torch.nn.functional.logsigmoid
        loss = {
            "sigmoid": (smoothing - 1) * log_sigmoid(beta * z) - smoothing * log_sigmoid(-beta * z),
            "hinge": (1 - beta * z).relu(),
            "ipo": (z - 1 / (2 * beta)) ** 2,
        }[kind]
        losses.append(loss - ftx * own[0].mean())
        margins.append(beta * z.detach())
    return torch.stack(losses), torch.stack(margins)


def with_adapters(model, folder, **settings):
    """No B is zero, so every A has a gradient."""
    import peft

    torch = import_torch()
    model = peft.get_peft_model(model, peft.LoraConfig(r=3, lora_alpha=5, **settings))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_" in name:
                parameter.normal_(0, 0.2)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model


def adapter_gradients(model):
    """Under Ballast's names. PEFT keeps a layer's experts in one A and one B."""
    by_module = {}
    for name, parameter in model.named_parameters():
        if found := re.fullmatch(r"base_model\.model\.(.*)\.lora_(.)\.default\.weight", name):
            by_module[found[1].replace("experts.base_layer", "experts.fc1"), found[2]] = parameter
    gradients, experts = {}, getattr(model.config, "num_experts", 0)
    for (module, factor), parameter in by_module.items():
        suffix, value = f"lora_{factor.lower()}", parameter.grad
        if not re.search(r"\.experts(\.fc1)?$", module):
            gradients[f"{module}.{suffix}"] = value
            continue
        block, parts = module.removesuffix(".fc1"), ["down"]
        if module.endswith(".fc1"):
            parts = ["fc1"] if factor == "A" else ["gate", "up"]
        for expert in range(experts):
            own = value.chunk(experts)[expert] if factor == "A" else value[:, expert::experts]
            for part, rows in zip(parts, own.chunk(len(parts)), strict=True):
                gradients[f"{block}.{expert}.{part}.{suffix}"] = rows
    return gradients


def assert_same_step(job, loss, gradients, folder):
    events = run(job | {"save": folder})
    (step,) = events.of("step")
    assert step["lm_loss"] == pytest.approx(loss.item(), rel=1e-5)
    saved = tensors(folder / "iter_0000001")
    got = {k.removeprefix("exp_avg/"): v for k, v in saved.items() if k.startswith("exp_avg/")}
    assert got.keys() == gradients.keys()
    for name, gradient in gradients.items():
        error = import_torch().from_numpy(got[name]) - gradient.flatten()
        assert error.abs().max() <= 1e-4 * gradient.abs().max() + 1e-7, name
    return step


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Makes a job, and the loss, gradients and margins that it must give."""

    @functools.cache
    def make(family, stage, targets, **dpo):
        torch, folder = import_torch(), tmp_path_factory.mktemp(family)
        model = chat_model(family, folder / "base")
        records = pairs(RECORDS) if stage == "dpo" else conversations(RECORDS)
        job = PROBE | {"stage": stage, "load": folder / "base"}
        job["data-path"] = write_records(folder / "data.jsonl", records)
        reference = copy.deepcopy(model)
        if targets:
            fused = [name for name in targets if "." in name]
            modules = [name for name in targets if name not in fused]
            settings = {"target_modules": modules, "target_parameters": fused or None}
            model = with_adapters(model, folder / "adapters", **settings)
            job["lora-load"] = folder / "adapters"
        margins = None
        if stage == "dpo":
            with torch.no_grad():
                for parameter in reference.parameters():
                    parameter.mul_(0.9)
            reference.save_pretrained(folder / "reference")
            job["ref-model"] = folder / "reference"
            losses, margins = dpo_losses(model, reference, records, **dpo)
        loss = losses.mean() if stage == "dpo" else sft_loss(model, records)
        loss.backward()
        found = adapter_gradients(model) if targets else None
        found = found or {name: parameter.grad for name, parameter in model.named_parameters()}
        return job, loss, gradients_by_logical_name(found), margins

    return make


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora"])
@pytest.mark.parametrize("stage", ["sft", "dpo"])
@pytest.mark.parametrize("family", ["dense", "moe"])
def test_the_loss_and_every_gradient_match(case, family, stage, lora, layout, tmp_path):
    targets = (*ATTENTION, *MLP) if lora else ()
    job, loss, gradients, margins = case(family, stage, targets)
    layout_flags = STAND_INS.get((family, layout), LAYOUTS[layout])
    step = assert_same_step(job | layout_flags, loss, gradients, tmp_path)
    if stage == "dpo":
        assert step["reward_margin"] == pytest.approx(margins.mean().item(), abs=1e-5)
        assert step["reward_accuracy"] == pytest.approx((margins > 0).float().mean().item())


@pytest.mark.parametrize(
    ("family", "targets", "layout"),
    [
        ("dense", ("lm_head",), "pipeline"),
        ("dense", ("lm_head", "v_proj", "up_proj"), "sequence"),
        ("moe", ("mlp.experts.gate_up_proj", "mlp.experts.down_proj"), "expert"),
        ("moe", ("shared_expert_gate", "k_proj"), "sequence"),
    ],
)
def test_adapters_on_a_few_layers_match(case, family, targets, layout, tmp_path):
    job, loss, gradients, _ = case(family, "sft", targets)
    assert_same_step(job | LAYOUTS[layout], loss, gradients, tmp_path)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"kind": "hinge", "beta": 0.5}, {"dpo-loss-type": "hinge", "dpo-beta": 0.5}),
        ({"kind": "ipo", "beta": 2.0}, {"dpo-loss-type": "ipo", "dpo-beta": 2}),
        ({"smoothing": 0.2, "ftx": 0.3}, {"dpo-label-smoothing": 0.2, "pref-ftx": 0.3}),
    ],
)
def test_each_preference_loss_matches(case, settings, flags, tmp_path):
    job, loss, gradients, _ = case("dense", "dpo", (), **settings)
    assert_same_step(job | flags, loss, gradients, tmp_path)
