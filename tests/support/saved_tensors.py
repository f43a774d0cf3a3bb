"""Reads a checkpoint with the safetensors library, as docs/checkpoints.md says to."""

import collections

import numpy as np
from safetensors.numpy import load_file


def tensors(checkpoint):
    """Whole logical tensors, flat, by kind and name."""
    slices = collections.defaultdict(list)
    for file in checkpoint.glob("*.safetensors"):
        for key, values in load_file(file).items():
            name, _, place = key.partition("@")
            first, *box = map(int, place.split(":"))
            width, stride = box or (len(values), 0)
            row, column = np.divmod(np.arange(len(values)), width)
            slices[name].append((first + row * stride + column, values))
    whole = {}
    for name, parts in slices.items():
        indices, values = map(np.concatenate, zip(*parts, strict=True))
        assert (np.sort(indices) == np.arange(len(indices))).all(), name
        whole[name] = values[np.argsort(indices)]
    return whole


def same_tensors(one, other):
    one, other = tensors(one), tensors(other)
    return one.keys() == other.keys() and all(one[k].tobytes() == other[k].tobytes() for k in one)
