"""The tensors of one call. A case's x, w and bias go to the first convolution, and the rest are drawn beside them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch

from .rounding import root_mean_square

# Among other operations, data must stay where their constants matter. These reach exp's overflow and a norm's epsilon.
LARGE, SMALL = 2.0**6, 2.0**-8
# Around the bends of the usual activations and clamps.
TYPICAL_RESULT = 2.0


def scale_of(tensor: torch.Tensor) -> float:
    """Whether a case asks for large or small values. Ordinary ones are from 1/4 to 8."""
    largest = float(tensor.abs().max())
    return LARGE if largest > 8 else SMALL if 0 < largest < 1 / 8 else 1.0


def resized(tensor: torch.Tensor, size: float) -> torch.Tensor:
    """By a power of two, so that values stay exact in a narrow type."""
    now = root_mean_square(tensor.double())
    return (tensor.double() * 2.0 ** round(math.log2(size / now))).float() if now else tensor


def tempered(operands: Mapping[str, torch.Tensor], out_channels: int) -> dict[str, torch.Tensor]:
    """The same patterns, at the sizes that a layer has inside a network."""
    finite = {name: tensor.nan_to_num(1, 1, -1) for name, tensor in operands.items()}
    x_scale, w_scale = scale_of(finite["x"]), scale_of(finite["w"])
    if x_scale != 1:
        w_scale = 1.0
    terms = finite["w"].numel() / out_channels
    sizes = {"x": x_scale, "w": w_scale * TYPICAL_RESULT / math.sqrt(terms), "bias": x_scale * w_scale}
    return {name: resized(tensor, sizes[name]) for name, tensor in finite.items()}


def like(x: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    """A tensor of values that are picked from x, and so have its signs, zeros and size."""
    return x.reshape(-1)[torch.randint(x.numel(), shape, generator=generator)]


def in_layout_of(given: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """A copy with its axes in the given input's order in memory."""
    order = list(range(given.dim()))
    if not given.is_contiguous() and 0 not in given.stride():
        order.sort(key=lambda axis: -given.stride(axis))
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(axis) for axis in range(given.dim())])


def refilled(tensor: torch.Tensor) -> torch.Tensor:
    """Other values of the same kind."""
    return (tensor.flip(-1) if tensor.dim() else tensor) / 2
