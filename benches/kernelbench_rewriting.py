"""An equivalent of any module, in which each operation is done as a simple fused kernel would do it.

Weights are packed in `__init__`, sums run in other orders, variances take one pass, and activations use their formulas.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Replacements = Mapping[str, Callable[..., Any]]


class Replace(TorchFunctionMode):
    """Calls another function in place of each of PyTorch's that has one of the names."""

    def __init__(self, replacements: Replacements) -> None:
        super().__init__()
        self.replacements = replacements

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.replacements.get(getattr(function, "__name__", ""), function)(*args, **(kwargs or {}))


class TapByTap(nn.Module):
    """One matrix product for each tap. It keeps only a packed copy of the layer's weights."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.is_transposed, self.groups, self.kernel = layer.transposed, layer.groups, layer.kernel_size
        self.stride, self.padding, self.dilation = layer.stride, layer.padding, layer.dilation
        self.output_padding = layer.output_padding
        by_tap = layer.weight.detach().flatten(2).unflatten(0, (self.groups, -1)).permute(3, 0, 1, 2)
        self.register_buffer("packed", (by_tap.mT if self.is_transposed else by_tap).contiguous())
        self.register_buffer("offset", None if layer.bias is None else layer.bias.detach().clone())

    def windows(self, counts: list[int]) -> list[tuple[Any, ...]]:
        """For each tap, the positions that it meets in the larger of the input and the result."""
        axes = [
            [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)]
            for taps, gap, step, count in zip(self.kernel, self.dilation, self.stride, counts)
        ]
        return [(..., *window) for window in itertools.product(*axes)]

    def product(self, filters: Tensor, x: Tensor) -> Tensor:
        return (filters @ x.flatten(2).unflatten(1, (self.groups, -1))).reshape(len(x), -1, *x.shape[2:])

    def forward(self, x: Tensor) -> Tensor:
        spans = [gap * (taps - 1) + 1 for gap, taps in zip(self.dilation, self.kernel)]
        channels = self.groups * self.packed.shape[2]
        if self.is_transposed:
            sizes = zip(x.shape[2:], self.stride, spans, self.output_padding)
            y = x.new_zeros(len(x), channels, *((size - 1) * step + span + more for size, step, span, more in sizes))
            for filters, window in zip(self.packed, self.windows(list(x.shape[2:]))):
                y[window] += self.product(filters, x)
            y = y[(..., *(slice(pad, size - pad) for pad, size in zip(self.padding, y.shape[2:])))].contiguous()
        else:
            x = nn.functional.pad(x, [pad for pad in reversed(self.padding) for _ in range(2)])
            counts = [(size - span) // step + 1 for size, span, step in zip(x.shape[2:], spans, self.stride)]
            y = x.new_zeros(len(x), channels, *counts)
            for filters, window in zip(self.packed, self.windows(counts)):
                y += self.product(filters, x[window])
        return y if self.offset is None else y + per_channel(self.offset, y)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.dim() - 2))


def sum_in_order(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """One term after another in the working type, as one thread would. NumPy's running sum does that."""
    axes = sorted(axis % x.dim() for axis in ([dim] if isinstance(dim, int) else dim))
    terms = x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
    total = torch.as_tensor(terms.numpy().cumsum(-1)[..., -1].copy())
    return total.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdim else total


def mean_in_order(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    total = sum_in_order(x, dim, keepdim)
    return total * (total.numel() / x.numel())


def standardised(x: Tensor, axes: Any, eps: float) -> Tensor:
    mean = mean_in_order(x, axes, keepdim=True)
    scale = (mean_in_order(x * x, axes, keepdim=True) - mean * mean + eps).rsqrt()
    return x * scale - mean * scale


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return x if weight is None or bias is None else x * per_channel(weight, x) + per_channel(bias, x)


def group_norm(x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, **_: Any) -> Tensor:
    return affine(standardised(x.reshape(len(x), num_groups, -1), 2, eps).reshape(x.shape), weight, bias)


def batch_norm(
    x: Tensor, mean: Tensor, var: Tensor, *, weight: Any, bias: Any, training: bool, eps: float, **_: Any
) -> Tensor:
    if training:
        return affine(standardised(x, [0, *range(2, x.dim())], eps), weight, bias)
    scale = weight * (var + eps).rsqrt()
    return affine(x, scale, bias - mean * scale)


def logsumexp(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    most = x.amax(dim, keepdim=True)
    result = most + sum_in_order((x - most).exp(), dim, keepdim=True).log()
    return result if keepdim else result.squeeze(dim)


def softmax(x: Tensor, dim: int, **_: Any) -> Tensor:
    powers = torch.exp2((x - x.amax(dim, keepdim=True)) * math.log2(math.e))
    return powers * sum_in_order(powers, dim, keepdim=True).reciprocal()


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + (-x).exp())


def tanh(x: Tensor) -> Tensor:
    return 2 * sigmoid(2 * x) - 1


def softplus(x: Tensor) -> Tensor:
    return x.clamp_min(0) + (1 + (-x.abs()).exp()).log()


def global_average(x: Tensor, output_size: Any) -> Tensor:
    assert output_size in (1, (1, 1), (1, 1, 1))
    return mean_in_order(x, range(2, x.dim()), keepdim=True)


FORMULAS: Replacements = {
    "sum": sum_in_order,
    "mean": mean_in_order,
    "adaptive_avg_pool2d": global_average,
    "adaptive_avg_pool3d": global_average,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "instance_norm": lambda x, **settings: group_norm(x, x.shape[1], **settings),
    "layer_norm": lambda x, shape, weight, bias, eps: standardised(x, range(-len(shape), 0), eps) * weight + bias,
    "softmax": softmax,
    "logsumexp": logsumexp,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "softplus": softplus,
    "mish": lambda x, inplace=False: x * tanh(softplus(x)),
    "gelu": lambda x, approximate="none": 0.5 * x * (1 + (x * math.sqrt(0.5)).erf()),
    "hardswish": lambda x, inplace=False: x * (x * (1 / 6) + 0.5).clamp(0, 1),
    "div": lambda x, divisor: x * (1 / divisor),
}


def rewritten(model: Any) -> type:
    class ModelNew(model):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            for name, layer in list(self.named_children()):
                if hasattr(layer, "transposed"):
                    setattr(self, name, TapByTap(layer))

        def forward(self, *inputs: Tensor) -> Tensor:
            with Replace(FORMULAS):
                return super().forward(*inputs)

    return ModelNew
