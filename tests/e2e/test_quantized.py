"""Published FP8 and MXFP4 weights, against PyTorch's and transformers' own widening."""

import json

import pytest
from harness import ballast, run
from reference_models import assert_same_tensors, stored_tensors, tiny_model
from test_families import GPT_OSS

STILL = {"lr": 0, "train-iters": 1, "micro-batch-size": 1, "seq-length": 16, "mock-data": True}
STILL |= {"world-size": 2, "tensor-model-parallel-size": 2, "sequence-parallel": True}
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [12, 10]}
ROWS = {"quant_method": "compressed-tensors", "format": "float-quantized"}
GROUPS = ROWS | {"config_groups": {"group_0": {"weights": {"block_structure": [12, 10]}}}}


def rewrite(folder, held, quantization):
    from safetensors.torch import save_file

    (folder / "model.safetensors").unlink()  # It is mapped, so it must not be overwritten.
    save_file(held, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))


def assert_loads_as(folder, widened, tmp_path):
    assert "are widened" in run(STILL | {"load": folder, "save": tmp_path / "saved"}).log
    ballast("export", tmp_path / "saved", "--out", tmp_path / "out")
    assert_same_tensors(stored_tensors(tmp_path / "out"), widened)
    assert "quantization_config" not in json.loads((tmp_path / "out/config.json").read_text())


def in_fp8(folder, quantization, torch):
    """Returns the stored tensors, and what they stand for."""
    tiny_model("llama").save_pretrained(folder)
    widened = stored_tensors(folder)
    held = dict(widened)
    for name in [name for name in held if name.endswith("_proj.weight")]:
        rows, columns = held[name].shape
        height, width = (1, columns) if quantization is ROWS else (12, 10)
        codes = torch.randint(256, (rows, columns), dtype=torch.uint8)
        held[name] = codes.masked_fill(codes % 128 == 127, 0).view(torch.float8_e4m3fn)
        scales = torch.rand(-(-rows // height), -(-columns // width)) / 500
        held[name + ("_scale_inv" if quantization is BLOCKS else "_scale")] = scales
        each = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
        widened[name] = held[name].float() * each
    return held, widened


@pytest.mark.parametrize("quantization", [BLOCKS, ROWS, GROUPS], ids=["blocks", "rows", "groups"])
def test_fp8_is_widened_by_its_scales(quantization, tmp_path, torch):
    held, widened = in_fp8(tmp_path / "base", quantization, torch)
    rewrite(tmp_path / "base", held, quantization)
    assert_loads_as(tmp_path / "base", widened, tmp_path)


def test_mxfp4_is_widened_as_transformers_does(tmp_path, torch):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    base = tmp_path / "base"
    tiny_model("gpt_oss", **GPT_OSS | {"intermediate_size": 64}).save_pretrained(base)
    widened = stored_tensors(base)
    held = dict(widened)
    for name in [name for name in held if name.endswith("_proj")]:
        experts, inputs, outputs = held.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(118, 124, blocks.shape[:-1], dtype=torch.uint8)
        held |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        widened[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    rewrite(base, held, {"quant_method": "mxfp4"})
    assert_loads_as(base, widened, tmp_path)

    down = "model.layers.0.mlp.experts.down_proj"
    del held[f"{down}_blocks"], held[f"{down}_scales"]
    rewrite(base, held | {down: widened[down].contiguous()}, {"quant_method": "mxfp4"})
    assert "both or neither" in ballast("score", base, "--tokens", "1,2", status=2).stderr


def test_scales_that_do_not_fit_and_other_methods_are_refused(tmp_path, torch):
    held, _ = in_fp8(tmp_path, BLOCKS, torch)

    def refusal(quantization):
        rewrite(tmp_path, held, quantization)
        return ballast("score", tmp_path, "--tokens", "1,2", status=2).stderr

    assert "q_proj.weight in FP8" in refusal(BLOCKS | {"weight_block_size": [4, 4]})
    assert "only FP8 and MXFP4" in refusal({"quant_method": "gptq"})
    del held["model.layers.1.mlp.up_proj.weight_scale_inv"]
    assert "up_proj.weight in FP8" in refusal(BLOCKS)
