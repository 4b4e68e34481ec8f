"""How far a correct implementation of one operation may be from its exact result, element by element.

The constants are in roundings of f32, in which a correct kernel sums whatever its working type.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .layer import CONVOLUTIONS, operands_of

F32_UNIT = 2.0**-24
# Any operation: a fast exp or rsqrt, or a few steps that are fused in another order.
PER_OPERATION = 16
# A convolution, against the root of its summed squared terms. Winograd's F(4×4, 3×3) needs this much.
PER_TRANSFORM = 256
# Beside the largest of a softmax's terms, about this share are so small that each is rounded away.
LOST_POWERS = 1 / 16
SAMPLED_TERMS = 128
# Sums whose result may be as large as their input.
PRODUCTS = ("linear", "bilinear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "cumsum")
NORMS = ("batch_norm", "instance_norm", "group_norm", "layer_norm")
VARIANCES = ("var", "var_mean", "std", "std_mean")
# Their textbook formulas add to 1, and so lose small values.
ACTIVATIONS = (
    *("tanh", "sigmoid", "logsigmoid", "log_sigmoid", "gelu", "silu", "mish", "softplus", "softsign", "tanhshrink"),
    *("elu", "selu", "celu", "hardswish", "hardsigmoid", "erf", "erfc", "expm1", "log1p", "sin", "cos", "sinh"),
    *("logsumexp", "log_softmax", "logaddexp"),
)


@dataclass
class Operation:
    """A call in f64. `repeats` is the share of its terms that round the same way."""

    name: str
    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    input: torch.Tensor
    repeats: float

    def argument(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs[name]

    def of_sum(self, terms: float) -> float:
        """The relative error of a sum in any order. The errors of equal terms add up, and others cancel."""
        return F32_UNIT * (PER_OPERATION + 2 * math.sqrt(terms) + self.repeats * terms / 4)


def share_of_repeats(name: str, x: torch.Tensor) -> float:
    """How many terms of a sum equal another, in a sample of the channel that has the most such."""
    rows = x.reshape(math.prod(x.shape[:2]) if x.dim() > 2 else 1, -1)
    if rows.shape[1] < 2:
        return 0.0
    ordered = rows[:, :: 1 + 2 * (rows.shape[1] // SAMPLED_TERMS)].sort().values
    is_repeat = ordered[:, 1:] == ordered[:, :-1]
    if not has_inner_sum(name):  # Adding a zero makes no error.
        is_repeat &= ordered[:, 1:] != 0
    share = int(is_repeat.sum(1).max()) / is_repeat.shape[1]
    return max(share, LOST_POWERS) if "softm" in name or name == "logsumexp" else share


def root_mean_square(tensor: torch.Tensor) -> float:
    norm = float(torch.linalg.vector_norm(tensor))
    if not math.isfinite(norm):
        norm = float(torch.linalg.vector_norm(tensor.nan_to_num(0, 0, 0)))
    return norm / math.sqrt(max(1, tensor.numel()))


def of_convolution(operation: Operation, size: torch.Tensor, unit: float) -> torch.Tensor:
    operands = operands_of(operation.name, operation.args, operation.kwargs)
    w, bias = operands["weight"], operands.get("bias")
    terms = w.numel() / size.shape[1 - w.dim()]
    typical = math.sqrt(terms) * root_mean_square(operands["input"]) * root_mean_square(w)
    floor = (F32_UNIT * PER_TRANSFORM + 2 * operation.of_sum(terms) + unit) * typical
    if bias is not None:  # A sum may start from it.
        floor += (operation.of_sum(terms) + unit) * float(bias.abs().max())
    return size.mul_(operation.of_sum(terms) + unit).add_(floor)


def of_norm(operation: Operation, size: torch.Tensor, unit: float) -> torch.Tensor:
    """Allows a variance from one pass, as mean(x²) - mean(x)². Where that could be negative, nothing is judged."""
    x, kwargs = operation.input, operation.kwargs
    if not kwargs.get("training", True) or not kwargs.get("use_input_stats", True):
        return size.add_(1).mul_(operation.of_sum(1) + unit)
    axes: tuple[int, ...] = (-1,)
    if operation.name == "batch_norm":
        groups, axes = x, (0, *range(2, x.dim()))
    elif operation.name == "layer_norm":
        groups = x.reshape(-1, math.prod(operation.argument(1, "normalized_shape")))
    else:
        count = operation.argument(1, "num_groups") if operation.name == "group_norm" else x.shape[1]
        groups = x.reshape(x.shape[0], count, -1)
    mean, square = groups.mean(axes, keepdim=True), groups.square().mean(axes, keepdim=True)
    condition = 1 + square / ((square - mean.square()).clamp_min(0) + kwargs.get("eps", 1e-5))
    share = operation.of_sum(groups.numel() / mean.numel()) * condition + unit * condition.sqrt()
    share = torch.where(share < 0.5, share, math.nan)
    return (size.add_(1).reshape(groups.shape) * share).reshape(size.shape)


def of_reduction(operation: Operation, size: torch.Tensor, unit: float) -> torch.Tensor:
    """Against the same operation on magnitudes, in which nothing cancels."""
    x = operation.input
    terms = max(x.shape, default=1) if operation.name in PRODUCTS else x.numel() / size.numel()
    if operation.name in VARIANCES:
        error = (operation.of_sum(terms) + unit) * root_mean_square(x) ** 2
        is_root = operation.name.startswith("std")
        return error / (size + math.sqrt(error)).clamp_min(1e-300) if is_root else size.mul_(unit).add_(error)
    if "out" not in operation.kwargs:
        magnitudes = [
            value.abs() if isinstance(value, torch.Tensor) and value.is_floating_point() else value
            for value in operation.args
        ]
        result = operation.function(*magnitudes, **operation.kwargs)
        size = torch.maximum(size, (result if isinstance(result, torch.Tensor) else result[0]).abs())
    return size.add_(float(operation.name in ACTIVATIONS)).mul_(operation.of_sum(terms) + unit)


def may_sum(operation: Operation, result: torch.Tensor) -> bool:
    name = operation.name
    return name in CONVOLUTIONS + PRODUCTS or has_inner_sum(name) or result.numel() < operation.input.numel()


def has_inner_sum(name: str) -> bool:
    return "softm" in name or "norm" in name or name == "logsumexp"


def allowance(operation: Operation, result: torch.Tensor, unit: float) -> torch.Tensor:
    """`unit` is the relative error of holding a value in the working type."""
    name, size = operation.name, result.abs()
    if name in CONVOLUTIONS:
        return of_convolution(operation, size, unit)
    if name in NORMS:
        return of_norm(operation, size, unit)
    if name in PRODUCTS or result.numel() < operation.input.numel():
        return of_reduction(operation, size, unit)
    relative = operation.of_sum(max(result.shape, default=1) if has_inner_sum(name) else 0)
    if name in ACTIVATIONS:
        return size.mul_(unit).add_(operation.input.abs().add_(result.abs()).add_(1), alpha=relative)
    return size.mul_(relative + unit)
