"""Runs Megatron's own training loop on CPUs, as the oracle of tests/e2e/test_megatron*.py.

    megatron_driver.py FOLDER...

Each folder has a job's `flags.json`. It may have initial weights in `initial.npz` under Ballast's
names, and a number of ranks in `ranks`. It gets the last rank's `result.json` and `final.npz`, and
from a bf16 job `state.npz`. The parser, the data sets, the model, the optimizer, the schedule and
the checkpoints are Megatron's. Only its calls for a GPU are replaced. With no folder, it prints
each flag of Megatron's parser.
"""

import argparse
import contextlib
import functools
import json
import os
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from megatron_weights import megatron_tensor

ON_A_CPU = """--transformer-impl local --use-cpu-initialization --distributed-backend gloo
    --no-masked-softmax-fusion --no-rope-fusion --no-persist-layer-norm --num-workers 0
    --no-gradient-accumulation-fusion --no-one-logger --eval-iters 0 --eval-interval 1000
    --log-interval 1"""


def is_cuda(device):
    return str(device).startswith("cuda")


def on_cpu(factory):
    @functools.wraps(factory)
    def make(*args, **options):
        if is_cuda(options.get("device")):
            options["device"] = "cpu"
        return factory(*args, **options)

    return make


def called_by_megatron():
    return sys._getframe(2).f_globals["__name__"].startswith("megatron.")


def pretend_to_have_a_gpu():
    for name in ("tensor", "zeros", "ones", "empty", "full", "arange", "zeros_like"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.Tensor.cuda = lambda self, *_, **__: self
    plain_type = torch.Tensor.type
    torch.Tensor.type = lambda self, *args: (
        plain_type(self, *args) if args else plain_type(self).replace("torch.", "torch.cuda.")
    )
    plain_topk = torch.topk

    # Dropping by position takes the top k of a mask, and relies on the first of equal rows winning.
    # The CPU's topk promises no such order.
    def topk(values, k, dim=-1, **options):
        if values.is_floating_point():
            return plain_topk(values, k, dim, **options)
        ordered = values.sort(dim=dim, descending=True, stable=True)
        return tuple(part.narrow(dim, 0, k) for part in ordered)

    torch.topk = topk
    plain_all_to_all = torch.distributed.all_to_all_single

    # Gloo takes the split sizes only as lists.
    def all_to_all_single(*tensors, **options):
        for name in ("output_split_sizes", "input_split_sizes"):
            if options.get(name) is not None:
                options[name] = list(map(int, options[name]))
        return plain_all_to_all(*tensors, **options)

    torch.distributed.all_to_all_single = all_to_all_single
    torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(major=9)
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.is_available = lambda: called_by_megatron()
    torch.cuda.device_count = lambda: int(called_by_megatron())
    torch.cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    torch.cuda.stream = lambda _: contextlib.nullcontext()
    for name in ("synchronize", "set_device", "Stream", "Event", "current_stream", "manual_seed"):
        setattr(torch.cuda, name, mock.Mock())


def import_megatron():
    os.environ |= {"TORCHDYNAMO_DISABLE": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    sys.modules["megatron.core.transformer.moe.ops.paged_stash"] = mock.Mock()  # It needs Triton.
    sys.modules["transformers"] = None  # It is optional, and slow to import.
    import megatron.training
    from megatron.core.tensor_parallel import random
    from megatron.core.transformer.dot_product_attention import DotProductAttention

    pretend_to_have_a_gpu()
    random._set_cuda_rng_state = lambda state, *_, **__: torch.set_rng_state(state)
    megatron.training.initialize._compile_dependencies = lambda: None
    megatron.training.training.set_jit_fusion_options = lambda **_: None
    plain_init = DotProductAttention.__init__

    # Latent attention passes the sizes that only Transformer Engine's attention takes.
    def init(self, config, *args, k_channels=None, v_channels=None, **options):
        plain_init(self, config, *args, **options)
        if v_channels:
            self.hidden_size_per_partition = v_channels * config.num_attention_heads

    DotProductAttention.__init__ = init
    return megatron.training


def datasets(sample_counts, vp_stage=None):
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.training import get_args, get_tokenizer

    args = get_args()
    config = GPTDatasetConfig(
        random_seed=args.seed,
        sequence_length=args.seq_length,
        blend=get_blend_from_list(args.data_path),
        split=args.split,
        path_to_cache=args.data_cache_path,
        tokenizer=get_tokenizer(),
        reset_position_ids=args.reset_position_ids,
        reset_attention_mask=args.reset_attention_mask,
        eod_mask_loss=args.eod_mask_loss,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, sample_counts, lambda: True, config).build()


def forward_step(batches, model):
    """Returns the loss as Megatron's schedule wants it: its sum, its tokens, and both to report."""
    batch = next(batches)
    inputs = (batch[name] for name in ("tokens", "position_ids", "attention_mask"))
    mask = batch["loss_mask"]

    def masked(losses):
        total, count = (losses * mask).sum(), mask.sum()
        return total, count.int(), {"lm loss": torch.stack([total.detach(), count])}

    return model(*inputs, labels=batch["labels"], loss_mask=mask), masked


def tensors_of(model):
    biases = ((name, bias) for name, bias in model.named_buffers() if name.endswith("expert_bias"))
    return {name.replace("module.", ""): t for name, t in (*model.named_parameters(), *biases)}


def state_of(tensors, optimizer):
    """The master weights and the moments of a bf16 job on one rank, by kind and name."""
    moments = optimizer.chained_optimizers[0].optimizer.state
    state = {}
    for name, tensor in tensors.items():
        arrays = {"master": tensor.main_param} | moments[tensor.main_param]
        for kind in ("master", "exp_avg", "exp_avg_sq"):
            state[f"{kind}/{name}"] = arrays[kind].detach().numpy()
    return state


def train(package, folder, rank, ranks):
    from megatron.core.enums import ModelType
    from megatron.training import argument_utils, arguments

    sys.argv[1:] = [*json.loads((folder / "flags.json").read_text()), *ON_A_CPU.split()]
    sys.argv += ["--data-cache-path", str(folder / "cache")]
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
    args = arguments.parse_and_validate_args()
    groups = args.num_query_groups if args.group_query_attention else args.num_attention_heads
    state = types.SimpleNamespace(steps=[], tensors={}, first_mtp_loss=0)
    loop = package.training
    plain_step = loop.train_step

    def step(forward, batches, model, optimizer, *rest, **options):
        state.tensors, state.optimizer = tensors_of(model[0]), optimizer
        if not state.steps and (folder / "initial.npz").exists():
            initial = np.load(folder / "initial.npz")
            for name, tensor in state.tensors.items():
                values = torch.from_numpy(megatron_tensor(initial, name, groups))
                tensor.data.copy_(values.view_as(tensor))
        result = plain_step(forward, batches, model, optimizer, *rest, **options)
        if args.mtp_num_layers and not state.steps and rank == ranks - 1:
            from megatron.core.transformer.multi_token_prediction import MTPLossLoggingHelper

            sums = MTPLossLoggingHelper.tracker["loss_values"]
            state.first_mtp_loss = sums.mean().item() / (
                args.global_batch_size / args.micro_batch_size
            )
        state.steps.append(
            {
                "lm_loss": float(result[0].get("lm loss", 0)),
                "grad_norm": float(result[5]),
                "next_learning_rate": optimizer.param_groups[0]["lr"],
            }
        )
        return result

    loop.train_step = step
    model_config = argument_utils.gpt_config_from_args(args)
    config = argument_utils.pretrain_cfg_container_from_args(args, model_config)
    datasets.is_distributed = True
    package.pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)
    if rank < ranks - 1:
        return
    final = {name: tensor.detach().float().numpy() for name, tensor in state.tensors.items()}
    np.savez(folder / "final.npz", **final)
    if args.bf16:
        np.savez(folder / "state.npz", **state_of(state.tensors, state.optimizer))
    result = {"steps": state.steps, "groups": groups, "first_mtp_loss": state.first_mtp_loss}
    (folder / "result.json").write_text(json.dumps(result))


def print_flags():
    from megatron.training.arguments import add_megatron_arguments

    for action in add_megatron_arguments(argparse.ArgumentParser(add_help=False))._actions:
        for option in action.option_strings:
            print(json.dumps({"flag": option, "is_switch": action.nargs == 0}))


def main():
    torch.set_num_threads(1)
    package = import_megatron()
    folders = list(map(Path, sys.argv[1:]))
    if not folders:
        print_flags()
    # Megatron's state is global, and importing it is slow, so each job gets a fork.
    for folder in folders:
        ranks = int((folder / "ranks").read_text()) if (folder / "ranks").exists() else 1
        for rank in range(ranks):
            if os.fork() == 0:
                with (folder / "megatron.log").open("a") as log:
                    for descriptor in (1, 2):
                        os.dup2(log.fileno(), descriptor)
                train(package, folder, rank, ranks)
                return
        for _ in range(ranks):
            os.wait()


if __name__ == "__main__":
    main()
