"""A reference's first convolution. It stands for the whole call as a case, which convfuzz can shrink."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from .problem import BadProblem, Call, Problem

ORDINARY = ("conv1d", "conv2d", "conv3d")
TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
CONVOLUTIONS = ORDINARY + TRANSPOSED
SIGNATURES = {
    False: ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    True: ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
}
PER_AXIS = ("field", "kernel", "stride", "dilation", "pad_lower", "pad_upper", "output_padding")
# A larger input is traced without values, which is slower to start.
MAX_TRACED_ELEMENTS = 1 << 20


class Quantity(NamedTuple):
    """One number of a layer, such as its groups or its stride on one axis."""

    name: str
    axis: int | None = None


BATCH, GROUPS, BIAS = Quantity("batch"), Quantity("groups"), Quantity("bias")
IN_CHANNELS, OUT_CHANNELS = Quantity("in_channels"), Quantity("out_channels")


@dataclass(frozen=True)
class Layer:
    is_transposed: bool
    rank: int
    numbers: Mapping[Quantity, int]

    @classmethod
    def of_case(cls, case: Mapping[str, Any]) -> Layer:
        groups = case["groups"]
        numbers = {
            BATCH: case["batch"],
            IN_CHANNELS: groups * case["in_channels_per_group"],
            OUT_CHANNELS: groups * case["out_channels_per_group"],
            GROUPS: groups,
            BIAS: int(case["bias"]),
        }
        numbers.update({Quantity(name, axis): size for name in PER_AXIS for axis, size in enumerate(case[name])})
        return cls(case["op"] == "transposed", len(case["field"]), numbers)

    @classmethod
    def of_operands(cls, name: str, operands: Mapping[str, Any]) -> Layer:
        x, w, groups = operands["input"], operands["weight"], operands.get("groups", 1)
        is_transposed, rank = name in TRANSPOSED, w.dim() - 2
        outer, inner = w.shape[0], w.shape[1] * groups

        def per_axis(value: Any) -> list[int]:
            values = [value] if isinstance(value, int) else list(value)
            return values * rank if len(values) == 1 else values

        dilation, padding = per_axis(operands.get("dilation", 1)), operands.get("padding", 0)
        if isinstance(padding, str):
            totals = [step * (taps - 1) * (padding == "same") for step, taps in zip(dilation, w.shape[2:])]
        else:
            totals = [2 * pad for pad in per_axis(padding)]
        return cls.of_case(
            {
                "op": "transposed" if is_transposed else "conv",
                "batch": x.shape[0] if x.dim() == w.dim() else 1,
                "groups": groups,
                "in_channels_per_group": (outer if is_transposed else inner) // groups,
                "out_channels_per_group": (inner if is_transposed else outer) // groups,
                "bias": operands.get("bias") is not None,
                "field": x.shape[-rank:],
                "kernel": w.shape[2:],
                "stride": per_axis(operands.get("stride", 1)),
                "dilation": dilation,
                "pad_lower": [total // 2 for total in totals],
                "pad_upper": [total - total // 2 for total in totals],
                "output_padding": per_axis(operands.get("output_padding", 0)),
            }
        )

    def case(self) -> dict[str, Any]:
        groups = self.numbers[GROUPS]
        return {
            "op": "transposed" if self.is_transposed else "conv",
            "batch": self.numbers[BATCH],
            "groups": groups,
            "in_channels_per_group": self.numbers[IN_CHANNELS] // groups,
            "out_channels_per_group": self.numbers[OUT_CHANNELS] // groups,
            "bias": bool(self.numbers[BIAS]),
            **{name: self.along_axes(name) for name in PER_AXIS},
        }

    def changed(self, numbers: Mapping[Quantity, int]) -> Layer:
        return Layer(self.is_transposed, self.rank, {**self.numbers, **numbers})

    def along_axes(self, name: str) -> list[int]:
        return [self.numbers[Quantity(name, axis)] for axis in range(self.rank)]

    def output(self) -> list[int]:
        sizes = []
        for field, kernel, stride, dilation, lower, upper, extra in zip(*map(self.along_axes, PER_AXIS)):
            span = dilation * (kernel - 1) + 1
            if self.is_transposed:
                sizes.append((field - 1) * stride + span + extra - lower - upper)
            else:
                sizes.append((field + lower + upper - span) // stride + 1)
        return sizes

    def x_shape(self) -> list[int]:
        return [self.numbers[BATCH], self.numbers[IN_CHANNELS], *self.along_axes("field")]

    def y_shape(self) -> list[int]:
        return [self.numbers[BATCH], self.numbers[OUT_CHANNELS], *self.output()]

    def elements(self) -> int:
        return math.prod(self.x_shape()) + math.prod(self.y_shape())

    def macs(self) -> int:
        windows = self.along_axes("field") if self.is_transposed else self.output()
        pairs = self.numbers[IN_CHANNELS] * self.numbers[OUT_CHANNELS] // self.numbers[GROUPS]
        return self.numbers[BATCH] * pairs * math.prod(windows) * math.prod(self.along_axes("kernel"))

    def is_valid(self) -> bool:
        steps = zip(*map(self.along_axes, ("output_padding", "stride", "dilation")))
        return (
            min(*self.x_shape(), *self.y_shape()) >= 1
            and all(self.numbers[channels] % self.numbers[GROUPS] == 0 for channels in (IN_CHANNELS, OUT_CHANNELS))
            and all(extra < max(stride, dilation) for extra, stride, dilation in steps)
        )


def operands_of(name: str, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A convolution's arguments, by name."""
    return {**dict(zip(SIGNATURES[name in TRANSPOSED], args)), **kwargs}


class Reached(BaseException):
    """Ends a forward pass. A module's own `except Exception` lets it through."""

    def __init__(self, name: str, operands: dict[str, Any]) -> None:
        self.name, self.operands = name, operands


class StopAtConvolution(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in CONVOLUTIONS:
            raise Reached(name, operands_of(name, args, kwargs or {}))
        return function(*args, **(kwargs or {}))


def reach(module: torch.nn.Module, inputs: list[Any]) -> Reached:
    """Runs the module up to its first convolution."""
    try:
        with torch.no_grad(), StopAtConvolution():
            module(*inputs)
    except Reached as reached:
        return reached
    raise BadProblem("the reference's forward makes no call to one of PyTorch's convolutions")


def trace(problem: Problem, call: Call) -> Layer:
    """The first convolution of a call, without computing it."""

    def reach_on(device: str) -> Reached:
        module = problem.construct(problem.reference, call).to(device)
        inputs = problem.make_inputs(
            call, lambda index, shape: torch.empty(shape, dtype=problem.inputs[index].dtype, device=device), device
        )
        return reach(module, inputs)

    is_large = math.prod(call.values[problem.first_input]) > MAX_TRACED_ELEMENTS
    try:
        reached = reach_on("meta" if is_large else "cpu")
    except (RuntimeError, NotImplementedError):
        if not is_large:
            raise
        reached = reach_on("cpu")  # Not every operation works without values.
    return Layer.of_operands(reached.name, reached.operands)


class OnlyOneConvolution(TorchFunctionMode):
    """Answers the first convolution with `stand_in`, and stops at any other tensor that is made."""

    def __init__(self) -> None:
        super().__init__()
        self.stand_in, self.is_used = torch.empty(0), False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in CONVOLUTIONS and not self.is_used:
            self.is_used = True
            return self.stand_in
        if name not in ("__get__", "dim", "size"):
            raise Reached(name, {})
        return function(*args, **(kwargs or {}))


def is_one_convolution(module: torch.nn.Module, inputs: list[Any]) -> bool:
    mode = OnlyOneConvolution()
    try:
        with torch.no_grad(), mode:
            return module(*inputs) is mode.stand_in
    except (Reached, Exception):  # noqa: BLE001 - it looked at the stand-in
        return False
