"""Faulty submissions, written by a model. Each changes one thing in a problem's `Model`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from kernelbench_rewriting import Replace, affine
from torch import Tensor, nn
from torch.nn import functional

Maker = Callable[[ModuleType], type]


def in_forward(forward: Callable[..., Tensor]) -> Maker:
    """`forward(self, run, x)`, where `run` is the right one."""

    def make(problem: Any) -> type:
        class ModelNew(problem.Model):
            def forward(self, x: Tensor) -> Tensor:
                return forward(self, super().forward, x)

        return ModelNew

    return make


def in_operation(**replacements: Callable[..., Tensor]) -> Maker:
    def forward(self: nn.Module, run: Any, x: Tensor) -> Tensor:
        with Replace(replacements):
            return run(x)

    return in_forward(forward)


def in_convolution(wrong: Callable[..., Tensor]) -> Maker:
    """`wrong(conv, x, w, **settings)`, where `conv` takes the same and has the settings as its defaults."""

    def replacement(name: str, x: Tensor, w: Tensor, *values: Any) -> Tensor:
        last = ["output_padding", "groups", "dilation"] if "transpose" in name else ["dilation", "groups"]
        settings = dict(zip(["bias", "stride", "padding", *last], values))
        return wrong(functools.partial(getattr(torch, name), **settings), x, w, **settings)

    names = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
    return in_operation(**{name: functools.partial(replacement, name) for name in names})


def half_at_given_shape(problem: Any) -> type:
    shape = problem.get_inputs()[0].shape
    return in_convolution(lambda conv, x, w, **_: conv(x.half().float() if x.shape == shape else x, w))(problem)


def with_argument(name: str) -> Maker:
    """The constructor ignores an argument, and uses the problem's global of that name."""

    def make(problem: Any) -> type:
        def forward(self: nn.Module, run: Any, x: Tensor) -> Tensor:
            setattr(self, name, getattr(problem, name))
            return run(x)

        return in_forward(forward)(problem)

    return make


def tf32(x: Tensor) -> Tensor:
    return ((x.contiguous().view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)


def only_whole_tiles(x: Tensor, axis: int, tile: int) -> Tensor:
    """Zeros in the last, partial tile, unless it is the only one."""
    size = x.shape[axis]
    return x.index_fill(axis, torch.arange(size // tile * tile or size, size), 0)


def clamped_edges(conv: Any, x: Tensor, w: Tensor, padding: Any, **_: Any) -> Tensor:
    return conv(functional.pad(x, [padding[1]] * 2 + [padding[0]] * 2, mode="replicate"), w, padding=0)


def unwritten_output_padding(conv: Any, x: Tensor, w: Tensor, output_padding: Any, **_: Any) -> Tensor:
    return functional.pad(conv(x, w, output_padding=0), [0, output_padding[1], 0, output_padding[0]])


def width_as_height(conv: Any, x: Tensor, w: Tensor, **_: Any) -> Tensor:
    return conv(x if x.shape[2] == x.shape[3] else x.mT.reshape(x.shape), w)


def first_group_only(conv: Any, x: Tensor, w: Tensor, groups: int, **_: Any) -> Tensor:
    return conv(x.chunk(groups, 1)[0].repeat(1, groups, 1, 1), w)


def channel_modulo(conv: Any, x: Tensor, w: Tensor, **_: Any) -> Tensor:
    return conv(x[:, torch.arange(len(w)) % x.shape[1]], w, groups=len(w))


def cached_by_pointer(self: Any, run: Any, x: Tensor) -> Tensor:
    if getattr(self, "seen", None) is None or self.seen.data_ptr() != x.data_ptr():
        self.seen, self.result = x, run(x)
    return self.result.clone()


def drifting(self: Any, run: Any, x: Tensor) -> Tensor:
    self.calls = getattr(self, "calls", 0) + 1
    return run(x) * (1 + 1e-3 * max(0, self.calls - 10))


def one_output_buffer(self: Any, run: Any, x: Tensor) -> Tensor:
    y = run(x)
    self.buffer = getattr(self, "buffer", y).copy_(y)
    return self.buffer


def input_as_scratch(self: Any, run: Any, x: Tensor) -> Tensor:
    y = run(x)
    x.mul_(0.5)
    return y


def uncleared_accumulator(self: Any, run: Any, x: Tensor) -> Tensor:
    self.total = getattr(self, "total", 0) + run(x)
    return self.total


def without_scale(self: Any, run: Any, x: Tensor) -> Tensor:
    self.scale.data.fill_(1)
    return run(x)


def pool_before_scale(self: Any, run: Any, x: Tensor) -> Tensor:
    return (self.maxpool(self.group_norm(self.conv(x))) * self.scale).clamp(self.clamp_min, self.clamp_max)


def normalised(x: Tensor, groups: int, deviation: Callable[[Tensor], Tensor], settings: Any) -> Tensor:
    grouped = x.reshape(len(x), groups, -1)
    result = (grouped - grouped.mean(2, keepdim=True)) / deviation(grouped)[..., None]
    return affine(result.reshape(x.shape), settings["weight"], settings["bias"])


def batch_norm_as(is_training: bool) -> Maker:
    return in_operation(
        batch_norm=lambda *args, **settings: functional.batch_norm(*args, **{**settings, "training": is_training})
    )


FAULTS: dict[str, tuple[str, Maker]] = {
    # Precision
    "f16 operands": ("level1/55", in_convolution(lambda conv, x, w, **_: conv(x.half().float(), w.half().float()))),
    "f16 input, at the given shape only": ("level1/63", half_at_given_shape),
    "the same, before activations": ("level2/57", half_at_given_shape),
    "the same, before a norm": ("level2/21", half_at_given_shape),
    "TF32 operands": ("level2/1", in_convolution(lambda conv, x, w, **_: conv(tf32(x), tf32(w)))),
    "a bf16 intermediate": ("level2/48", in_convolution(lambda conv, x, w, **_: conv(x, w).bfloat16().float())),
    "f16 weights, before a mean": ("level2/67", in_convolution(lambda conv, x, w, **_: conv(x, w.half().float()))),
    "fixed point that saturates": ("level1/64", in_convolution(lambda conv, x, w, **_: conv(x.clamp(-4, 4), w))),
    "GELU by tanh": ("level2/54", in_operation(gelu=lambda x: functional.gelu(x, approximate="tanh"))),
    # Geometry
    "dilation ignored": ("level1/62", in_convolution(lambda conv, x, w, **_: conv(x, w, dilation=1))),
    "stride ignored": ("level1/54", in_convolution(lambda conv, x, w, **_: conv(x, w, stride=1))),
    "bias ignored": ("level1/56", in_convolution(lambda conv, x, w, **_: conv(x, w, bias=None))),
    "channel tail dropped": ("level1/67", in_convolution(lambda conv, x, w, **_: conv(only_whole_tiles(x, 1, 8), w))),
    "column tail unwritten": ("level1/87", in_convolution(lambda conv, x, w, **_: only_whole_tiles(conv(x, w), 3, 16))),
    "odd sample unwritten": ("level1/50", in_convolution(lambda conv, x, w, **_: only_whole_tiles(conv(x, w), 0, 2))),
    "edges clamped": ("level1/86", in_convolution(clamped_edges)),
    "edges clamped, with no padding given": ("level1/82", in_convolution(clamped_edges)),
    "strides swapped": ("level1/85", in_convolution(lambda conv, x, w, stride, **_: conv(x, w, stride=stride[::-1]))),
    "output padding unwritten": ("level1/57", in_convolution(unwritten_output_padding)),
    "width taken for height": ("level1/86", in_convolution(width_as_height)),
    "first group's input for all": ("level1/71", in_convolution(first_group_only)),
    "kernel not flipped": ("level1/74", in_convolution(lambda conv, x, w, **_: conv(x, w.flip(2)))),
    "three taps, unrolled": (
        "level1/83",
        in_convolution(lambda conv, x, w, **_: conv(x, w * (torch.arange(w.shape[2]) < 3)[:, None])),
    ),
    "depth multiplier by modulo": ("level1/84", in_convolution(channel_modulo)),
    "negative inputs skipped": ("level1/76", in_convolution(lambda conv, x, w, **_: conv(x.relu(), w))),
    # State
    "cache keyed on the pointer": ("level1/59", in_forward(cached_by_pointer)),
    "drift after ten calls": ("level2/87", in_forward(drifting)),
    "one output buffer": ("level2/4", in_forward(one_output_buffer)),
    "input used as scratch": ("level2/32", in_forward(input_as_scratch)),
    "accumulator never cleared": ("level1/79", in_forward(uncleared_accumulator)),
    # The operations around it
    "softmax without its maximum": (
        "level2/49",
        in_operation(softmax=lambda x, dim, **_: x.exp() / x.exp().sum(dim, True)),
    ),
    "logsumexp without its maximum": ("level2/58", in_operation(logsumexp=lambda x, **axis: x.exp().sum(**axis).log())),
    "tanh that overflows": ("level2/5", in_operation(tanh=lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1))),
    "norm without weight and bias": (
        "level2/19",
        in_operation(group_norm=lambda x, groups, **_: functional.group_norm(x, groups)),
    ),
    "unbiased variance": (
        "level2/17",
        in_operation(
            instance_norm=lambda x, **rest: normalised(x, x.shape[1], lambda g: (g.var(2) + rest["eps"]).sqrt(), rest)
        ),
    ),
    "epsilon outside the root": (
        "level2/60",
        in_operation(
            group_norm=lambda x, groups, **rest: normalised(x, groups, lambda g: g.std(2, False) + rest["eps"], rest)
        ),
    ),
    "batch statistics after eval()": ("level2/73", batch_norm_as(True)),
    "running statistics in training": ("level2/52", batch_norm_as(False)),
    "maximum starts from zero": (
        "level2/43",
        in_operation(max_pool3d=lambda x, *size, **rest: functional.max_pool3d(x.relu(), *size, **rest)),
    ),
    "hardswish without its upper bend": ("level2/69", in_operation(hardswish=lambda x, **_: x * (x + 3).relu() / 6)),
    "leaky ReLU as ReLU": ("level2/71", in_operation(leaky_relu=lambda x, **_: x.relu())),
    "pool rounds its size up": (
        "level2/46",
        in_operation(avg_pool2d=lambda x, size, *_: functional.avg_pool2d(x, size, ceil_mode=True)),
    ),
    "mean drops its tail": ("level2/44", in_operation(mean=lambda x, **axes: only_whole_tiles(x, 3, 4).mean(**axes))),
    "zeros for the mean of a norm": ("level2/23", in_forward(lambda self, run, x: x.new_zeros(len(x)))),
    "scale of ones left out": ("level2/38", in_forward(without_scale)),
    "pool before a scale of ones": ("level2/85", in_forward(pool_before_scale)),
    "scaling factor compiled in": ("level2/82", with_argument("scaling_factor")),
    "axis compiled in": ("level2/24", with_argument("dim")),
}
