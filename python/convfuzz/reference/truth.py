"""The reference in f64, and how far from it a correct module may be.

The reference is run again with each operation's result moved by as much as rounding could move it. An element's
tolerance is twice the furthest that it then goes, so it follows the module's own sensitivity.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from . import rounding
from .layer import CONVOLUTIONS
from .rounding import Operation

# Two moves can cancel in an element, with a chance of a half in each pair of runs. Pairs are added until the
# elements outside their tolerance are this many times more than chance would leave.
BEYOND_CHANCE = 256
# Beyond this, a convolution in f64 takes one sample at a time, because PyTorch unfolds its whole input.
MAX_UNFOLDED = 1 << 18
# This many elements, all this far outside, are wrong whatever further runs would add.
PLAINLY_WRONG, PLAINLY_FAR = 8, 64


def leaves(value: Any) -> list[Any]:
    """The items of a result, in order."""
    if isinstance(value, Mapping):
        return leaves(list(value.values()))
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(widened, value))
    return value.double() if is_float(value) else value


def tensors_in(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


class InF64(TorchFunctionMode):
    """Runs a module of any type in f64. In a pair's runs, it moves each result up or down by its allowance."""

    def __init__(self, dtype: torch.dtype, unit: float) -> None:
        super().__init__()
        self.working_unit, self.tiny = unit, torch.finfo(dtype).tiny
        self.repeats: list[float] = []
        # Nothing moves what the first operation reads, and it is usually the dearest.
        self.first: tuple[torch.Tensor, torch.Tensor] | None = None
        self.start(None, 0)

    def start(self, pair: int | None, direction: int) -> InF64:
        self.signs = None if pair is None else torch.Generator().manual_seed(pair)
        self.direction, self.unit = direction, self.working_unit
        # The error of a norm's or a softmax's sum is shared, so a later mean does not average it away.
        self.axes_with_own_signs = [None, 2, None, 1][(pair or 0) % 4]
        self.computed = 0
        return self

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return function(*args)
        args, kwargs = widened(args), {key: widened(value) for key, value in (kwargs or {}).items()}
        inputs = [value for value in leaves([args, kwargs]) if is_float(value)]
        if not inputs:
            return function(*args, **kwargs)
        x = inputs[0] if name in CONVOLUTIONS + rounding.NORMS else max(inputs, key=torch.numel)
        operation = Operation(name.removesuffix("_") if name[:1] != "_" else name, function, args, kwargs, x, 0.0)
        if self.first and self.computed == 0 and name in CONVOLUTIONS:
            self.computed += 1
            return self.moved(self.first[0].clone(), self.first[1])
        version = inputs[0]._version
        result = self.compute(operation)
        output = next(filter(is_float, leaves(result)), None)
        if output is None or output.numel() == 0:
            return result
        if output.dtype != torch.float64:  # The module rounds on purpose, so a tiny change can cost a whole step.
            self.unit = max(self.unit, torch.finfo(output.dtype).eps)
            return widened(result)
        storages = {value.untyped_storage().data_ptr() for value in inputs}
        if inputs[0]._version == version and output.untyped_storage().data_ptr() in storages:
            return result  # A view.
        self.computed += 1
        if self.signs is None:
            self.repeats.append(
                rounding.share_of_repeats(operation.name, x) if rounding.may_sum(operation, output) else 0.0
            )
        if self.computed <= len(self.repeats):
            operation = replace(operation, repeats=self.repeats[self.computed - 1])
        if self.signs is not None:
            axes = self.axes_with_own_signs if rounding.has_inner_sum(operation.name) else None
            self.moved(output, rounding.allowance(operation, output, self.unit), axes)
        elif self.computed == 1 and name in CONVOLUTIONS:
            self.first = output.clone(), rounding.allowance(operation, output, self.unit)
        return result

    def compute(self, operation: Operation) -> Any:
        x, args = operation.input, operation.args
        if operation.name in CONVOLUTIONS and len(args) > 1 and x.numel() > MAX_UNFOLDED and x.dim() == args[1].dim():
            return torch.cat([operation.function(sample, *args[1:], **operation.kwargs) for sample in x.split(1)])
        return operation.function(*args, **operation.kwargs)

    def moved(self, output: torch.Tensor, allowance: torch.Tensor, axes: int | None = None) -> torch.Tensor:
        """Along all but the first `axes` axes, elements move the same way."""
        shape = [*output.shape[:axes], *[1] * (output.dim() - len(output.shape[:axes]))]
        signs = torch.randint(2, shape, generator=self.signs, dtype=torch.int8).mul_(2).sub_(1)
        # An infinity, as in a mask, stays what it is.
        step = allowance.nan_to_num(nan=float("nan"), posinf=0).mul_(signs.to(output.device))
        return output.add_(step, alpha=self.direction)


class Truth:
    """`unit` is the relative error of holding a value in the working type, `dtype`."""

    def __init__(self, reference: nn.Module, inputs: list[Any], dtype: torch.dtype, unit: float) -> None:
        self.reference, self.inputs, self.mode = reference, inputs, InF64(dtype, unit)
        self.want = self.run(None, 0)
        self.spread = [want.abs().mul_(unit).add_(self.mode.tiny) for want in self.want]
        self.tolerance = self.spread
        self.pairs, self.factor = 0, 2.0
        self.add_pair()

    def run(self, pair: int | None, direction: int) -> list[torch.Tensor]:
        inputs = [value.to(torch.float64, copy=True) if is_float(value) else value for value in self.inputs]
        with torch.no_grad(), self.mode.start(pair, direction):
            result = self.reference(*inputs)
        return [tensor.double() for tensor in tensors_in(result)]

    def add_pair(self) -> None:
        """Two runs with opposite moves, so that both sides of a bend are seen."""
        for direction in (1, -1):
            moved = self.run(self.pairs, direction)
            for spread, want, other in zip(self.spread, self.want, moved):
                if other.shape == want.shape:
                    torch.maximum(spread, (other - want).abs_(), out=spread)
        self.pairs += 1
        self.tolerance = []
        for spread in self.spread:
            # Moves can cancel in one element by chance.
            sample = spread.reshape(-1)[:: 1 + 2 * (spread.numel() // 8192)].cpu()
            usual = float(sample.nanmedian().nan_to_num(0, 0, 0)) if len(sample) else 0.0
            # Where the reference has no finite value, or rounding could take it away, anything passes.
            self.tolerance.append(spread.clamp_min(usual / 4).nan_to_num_(float("inf"), float("inf")))

    def excess(self, got: list[torch.Tensor]) -> list[torch.Tensor]:
        """Each element's error over its tolerance, so above 1 where it is wrong."""
        ratios = []
        for result, want, tolerance in zip(got, self.want, self.tolerance):
            ratio = (result - want).abs_().div_(tolerance).div_(self.factor).nan_to_num_(float("inf"), float("inf"))
            ratios.append(ratio.masked_fill_(tolerance.isinf(), 0))
        return ratios

    def judge(self, got: list[torch.Tensor]) -> list[torch.Tensor] | None:
        """The excess, unless every element is right."""
        while True:
            ratios = self.excess(got)
            wrong, total = sum(int((ratio > 1).count_nonzero()) for ratio in ratios), sum(map(torch.numel, ratios))
            if not wrong:
                return None
            far = sum(int((ratio > PLAINLY_FAR).count_nonzero()) for ratio in ratios)
            is_plain = self.pairs >= 2 and far >= max(PLAINLY_WRONG, total // 4)
            if is_plain or wrong >= BEYOND_CHANCE * total / 2**self.pairs:
                return ratios
            self.add_pair()

    def is_weak(self) -> bool:
        """Whether zeros would pass nearly everywhere."""
        telling = sum(
            int((want.abs() > self.factor * bound).count_nonzero()) for want, bound in zip(self.want, self.tolerance)
        )
        return 20 * telling < max(1, sum(map(torch.numel, self.want)))
