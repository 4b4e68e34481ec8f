"""Puts an operand in the layout that its case asks for. Any adapter can import this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class View(NamedTuple):
    """A tensor's place in a buffer of `size` elements. The offset and the strides count elements too."""

    offset: int
    strides: list[int]
    size: int


def view(case: dict[str, Any], name: str, shape: Sequence[int]) -> View:
    if name in case.get("views", {}):
        return View(**case["views"][name])
    layout = case["layout"].get(name, "contiguous")
    axes = [0, *range(2, len(shape)), 1] if layout == "channels_last" else list(range(len(shape)))
    offset, step = (1, 2) if layout == "strided" else (0, 1)
    strides = [0] * len(shape)
    for axis in reversed(axes):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return View(offset, strides, offset + step)


def place(case: dict[str, Any], name: str, tensor: Any) -> Any:
    """A copy of a NumPy array or a PyTorch tensor, of the same type, with NaN or 127 around it."""
    offset, strides, size = view(case, name, tensor.shape)
    # A broadcast repeats one element, which must be written only once.
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    if isinstance(tensor, np.ndarray):
        buffer = np.full(size, 127 if tensor.dtype.kind in "iu" else math.nan, tensor.dtype)
        steps = [stride * tensor.itemsize for stride in strides]
        placed = np.lib.stride_tricks.as_strided(buffer[offset:], tensor.shape, steps)
    else:
        buffer = tensor.new_full([size], math.nan if tensor.is_floating_point() else 127)
        placed = buffer.as_strided(tensor.shape, strides, offset)
    placed[distinct] = tensor[distinct]
    return placed
