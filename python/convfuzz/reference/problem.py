"""A reference module with its given arguments, and the calls that can be made from them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Union

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

# A constructor's argument by its name, or an input of `forward` by its position.
Slot = Union[str, int]
Constructor = Callable[..., nn.Module]


class BadProblem(Exception):
    """The reference cannot be used. The message says why."""


class Place(NamedTuple):
    """Where a number stands: in a slot, and at an index if the slot holds several."""

    slot: Slot
    position: int | None = None


@dataclass(frozen=True)
class Call:
    """The value of each slot, which for a tensor is its shape, and whether `eval` is called first."""

    values: Mapping[Slot, Any]
    is_eval: bool = False

    def at(self, place: Place) -> Any:
        value = self.values[place.slot]
        return value if place.position is None else value[place.position]

    def changed(self, numbers: Mapping[Place, Any]) -> Call:
        values = dict(self.values)
        for (slot, position), number in numbers.items():
            if position is None:
                values[slot] = number
            else:
                items = list(values[slot])
                items[position] = number
                values[slot] = items if isinstance(values[slot], list) else tuple(items)
        return replace(self, values=values)

    def places(self) -> list[Place]:
        places = []
        for slot, value in self.values.items():
            if isinstance(value, (int, float)):
                places.append(Place(slot))
            elif type(value) in (tuple, list, torch.Size) and all(isinstance(item, int) for item in value):
                places += [Place(slot, position) for position in range(len(value))]
        return places


class ShapesOnly(TorchFunctionMode):
    """Makes random tensors take no memory, since a benchmark's inputs can be gigabytes."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function not in (torch.rand, torch.randn):
            return function(*args, **kwargs)
        sizes = {"size": kwargs["size"]} if "size" in kwargs else {}
        shape = torch.empty(*args, **sizes, device="meta").shape
        return torch.zeros((), dtype=kwargs.get("dtype")).expand(shape)


def is_drawn(value: Any) -> bool:
    """Whether an input is given new values. Indices, masks and plain numbers keep theirs."""
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def as_list(inputs: Any) -> list[Any]:
    return list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]


def inputs_from(get_inputs: Callable[[], Any]) -> list[Any]:
    try:
        with ShapesOnly():
            inputs = as_list(get_inputs())
        if all(map(is_drawn, inputs)):
            return inputs
    except RuntimeError:  # As when it writes to a tensor that it has drawn.
        pass
    torch.default_generator.manual_seed(0)
    return as_list(get_inputs())


def module_from(path: Path) -> ModuleType:
    """A problem's file. It gets a name of its own, since a submission's file often has the same one."""
    loader = SourceFileLoader("convfuzz_problem", str(path))
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    loader.exec_module(module)
    return module


def accepts_keyword(constructor: Constructor, name: str) -> bool:
    try:
        inspect.signature(constructor).bind_partial(**{name: None})
    except (TypeError, ValueError):
        return False
    return True


class Problem:
    """`init_inputs` holds the constructor's arguments: a sequence, or a mapping of keywords."""

    def __init__(
        self, reference: Constructor, init_inputs: Any, inputs: Sequence[Any], submission: Constructor
    ) -> None:
        self.reference, self.submission, self.inputs = reference, submission, list(inputs)
        is_keywords = isinstance(init_inputs, Mapping)
        positional, keywords = ([], dict(init_inputs)) if is_keywords else (as_list(init_inputs), {})
        signature = inspect.signature(reference)
        try:
            signature.bind(*positional, **keywords)
        except TypeError as error:
            raise BadProblem(f"the reference's constructor does not take its init inputs: {error}") from None
        named = [
            p.name for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self.positional = [named[i] if i < len(named) else f"argument {i}" for i in range(len(positional))]
        given = {**dict(zip(self.positional, positional)), **keywords}
        # A submission that has no such keyword makes no claim about its other values.
        self.defaults = {
            name: parameter.default
            for name, parameter in signature.parameters.items()
            if name not in given and parameter.default is not parameter.empty and accepts_keyword(submission, name)
        }
        shapes = {index: tuple(value.shape) for index, value in enumerate(inputs) if is_drawn(value)}
        if not shapes:
            raise BadProblem("none of the reference's inputs is a floating-point tensor")
        self.first_input = min(shapes)
        values: dict[Slot, Any] = {}
        for part in (given, self.defaults, shapes):
            values.update(part.items())
        self.given = Call(values)

    @classmethod
    def of(cls, module: Any, submission: Constructor) -> Problem:
        """From a Python module in KernelBench's form."""
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(getattr(module, name, None)):
                raise BadProblem(f"the reference has no {name}; it needs Model, get_inputs and get_init_inputs")
        torch.default_generator.manual_seed(0)
        try:
            init_inputs, inputs = module.get_init_inputs(), inputs_from(module.get_inputs)
        except Exception as error:
            raise BadProblem(f"the reference cannot make its inputs: {type(error).__name__}: {error}") from error
        if init_inputs is None:
            raise BadProblem("the reference's get_init_inputs returns None; for no arguments, return []")
        return cls(module.Model, init_inputs, inputs, submission)

    def call(self, changes: Mapping[Slot, Any], is_eval: bool = False) -> Call:
        return Call({**self.given.values, **changes}, is_eval)

    def changes(self, call: Call) -> dict[Slot, Any]:
        """The slots that differ from the given call."""
        return {
            place.slot: call.values[place.slot] for place in call.places() if call.at(place) != self.given.at(place)
        }

    def arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        changes = self.changes(call)
        keywords = {
            slot: value
            for slot, value in call.values.items()
            if isinstance(slot, str) and slot not in self.positional and (slot not in self.defaults or slot in changes)
        }
        return [call.values[slot] for slot in self.positional], keywords

    def construct(self, constructor: Constructor, call: Call, seed: int = 0) -> nn.Module:
        args, keywords = self.arguments(call)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        return constructor(*args, **keywords)

    def make_inputs(
        self, call: Call, make: Callable[[int, tuple[int, ...]], torch.Tensor], device: str = "cpu"
    ) -> list[Any]:
        """`make` gives each drawn input from its position and its shape."""
        inputs = []
        for index, given in enumerate(self.inputs):
            if is_drawn(given):
                inputs.append(make(index, call.values[index]))
            else:
                inputs.append(given.to(device, copy=True) if isinstance(given, torch.Tensor) else given)
        return inputs

    def describe(self, call: Call, name: str) -> str:
        """Such as `ModelNew(in_channels=3, out_channels=8) on [2, 3, 9, 9]`."""
        args, keywords = self.arguments(call)
        named = [*zip(self.positional, args), *keywords.items()]
        words = ", ".join(f"{slot}={value!r}" if slot.isidentifier() else repr(value) for slot, value in named)
        shapes = " and ".join(str(list(shape)) for slot, shape in call.values.items() if isinstance(slot, int))
        return f"{name}({words}){'.eval()' if call.is_eval else ''} on {shapes}"
