"""Gives the reference and the submission the same new parameters and buffers, while each is constructed.

A module may pack or fold its tensors in `__init__`, so afterwards is too late. Both are constructed from one seed.
Whenever a tensor then comes to hold what one of the reference's starts with, it is given that one's new values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode

from .problem import Call, Constructor, Problem

Tensors = Mapping[str, torch.Tensor]


def tensors_of(module: nn.Module) -> dict[str, torch.Tensor]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor for name, tensor in named if is_plain(tensor)}


def is_plain(value: Any) -> bool:
    is_tensor = type(value) in (torch.Tensor, nn.Parameter)
    return (
        is_tensor
        and value.is_floating_point()
        and value.layout == torch.strided
        and not value.is_meta
        and value.numel() > 0
    )


def holds(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    return tensor.numel() == values.numel() and torch.equal(tensor.reshape(-1).cpu(), values.reshape(-1).cpu())


def fill(tensor: torch.Tensor, values: torch.Tensor) -> None:
    tensor.data.copy_(values.reshape(tensor.shape))


def fixed_names(problem: Problem) -> set[str]:
    """The reference's tensors that start the same under any seed, as a norm's do."""
    one, other = (tensors_of(problem.construct(problem.reference, problem.given, seed)) for seed in (0, 1))
    return {name for name, tensor in one.items() if name in other and holds(tensor, other[name])}


@dataclass
class Registered:
    """A parameter or a buffer, perhaps of a layer that the constructor drops again."""

    owner: nn.Module
    name: str
    tensor: torch.Tensor
    # The reference's fixed tensors whose values it has held.
    has_held: set[str] = field(default_factory=set)


class Watch(TorchFunctionMode):
    """Shows `look` each tensor that a constructor makes, fills or registers, with its index in `registered`."""

    def __init__(self, look: Callable[[torch.Tensor, int | None], None]) -> None:
        super().__init__()
        self.look = look
        self.registered: list[Registered] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if is_plain(result):
            self.show(result)
        return result

    def show(self, tensor: torch.Tensor) -> None:
        same = (index for index, entry in enumerate(self.registered) if entry.tensor.data_ptr() == tensor.data_ptr())
        self.look(tensor.detach(), next(same, None))

    def register(self, owner: nn.Module, name: str, tensor: Any) -> None:
        with torch._C.DisableTorchFunction():
            if is_plain(tensor):
                self.registered.append(Registered(owner, name, tensor))
                self.show(tensor)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        on_parameter = modules.register_module_parameter_registration_hook(self.register)
        on_buffer = modules.register_module_buffer_registration_hook(self.register)
        with on_parameter, on_buffer, self:
            yield


class Counterparts:
    """Where a constructor puts each of the reference's tensors, as one construction shows."""

    def __init__(self, start: Start, constructor: Constructor) -> None:
        self.start, self.constructor = start, constructor
        # Random values are known wherever they turn up.
        self.by_value: set[str] = set()
        watch = Watch(lambda tensor, index: self.note(tensor, None if index is None else watch.registered[index]))
        with watch.watching():
            module = start.construct(constructor)
        if not isinstance(module, nn.Module):
            raise TypeError(f"the constructor gave a {type(module).__name__}, which is no torch.nn.Module")
        self.by_registration = self.match_fixed(module, watch.registered)
        self.by_name = self.match_others(module)

    def note(self, tensor: torch.Tensor, entry: Registered | None) -> None:
        for name, values in self.start.tensors.items():
            if name not in self.start.fixed:
                if name not in self.by_value and holds(tensor, values):
                    self.by_value.add(name)
            elif entry and holds(tensor, values):
                entry.has_held.add(name)

    def match_fixed(self, module: nn.Module, registered: list[Registered]) -> dict[str, int]:
        """Ones and zeros are everywhere, so only a registered tensor counts, and only if nothing else could be meant."""
        paths = {id(owner): f"{path}." if path else "" for path, owner in module.named_modules()}
        theirs = [(f"{paths.get(id(entry.owner), '?')}{entry.name}", entry) for entry in registered]
        ours = {}
        for name in self.start.fixed:
            path, _, attribute = name.rpartition(".")
            ours[name] = (name, Registered(self.start.module.get_submodule(path), attribute, self.start.tensors[name]))
        keys: list[Callable[[str, Registered], object]] = [
            lambda path, entry: path,
            lambda path, entry: (type(entry.owner), entry.name),
            lambda path, entry: entry.name,
            lambda path, entry: isinstance(entry.tensor, nn.Parameter) or id(entry),
        ]
        matches: dict[str, int] = {}
        for key in keys:
            for name in sorted(ours.keys() - matches.keys()):
                wanted = key(*ours[name])
                free = [index for index, entry in enumerate(registered) if name in entry.has_held]
                fitting = [index for index in free if index not in matches.values() and key(*theirs[index]) == wanted]
                if len(fitting) == 1:
                    rivals = registered[fitting[0]].has_held - matches.keys() - {name}
                    if all(key(*ours[rival]) != wanted for rival in rivals):
                        matches[name] = fitting[0]
        return matches

    def match_others(self, module: nn.Module) -> dict[str, str]:
        """Random tensors that the constructor draws in a way of its own. They are loaded once it has finished."""
        unseen = [name for name in self.start.tensors if name not in self.start.fixed and name not in self.by_value]
        if not unseen:
            return {}

        def is_packed(tensor: torch.Tensor) -> bool:
            ordered = tensor.reshape(-1).sort().values
            return any(holds(ordered, values.reshape(-1).sort().values) for values in self.start.tensors.values())

        own = tensors_of(module)
        free = {name: tensor for name, tensor in own.items() if not is_packed(tensor)}
        unnamed = {name: tensor for name, tensor in free.items() if name not in self.start.tensors}
        matches: dict[str, str] = {}
        for name in unseen:
            shape = self.start.tensors[name].squeeze().shape
            candidates = {name: free[name]} if name in free else unnamed
            for other, tensor in candidates.items():
                is_weight = other == name or isinstance(tensor, nn.Parameter)
                if is_weight and tensor.squeeze().shape == shape and other not in matches.values():
                    matches[name] = other
                    break
        return matches

    def found(self) -> set[str]:
        return {*self.by_value, *self.by_registration, *self.by_name}

    def construct(self, new: Tensors) -> nn.Module:
        def replace(tensor: torch.Tensor, index: int | None) -> None:
            for name, values in new.items():
                is_its_place = name in self.by_value or (index is not None and self.by_registration.get(name) == index)
                if is_its_place and holds(tensor, self.start.tensors[name]):
                    fill(tensor, values)
                    return

        with Watch(replace).watching():
            module = self.start.construct(self.constructor)
        own = tensors_of(module)
        for name, other in self.by_name.items():
            fill(own[other], new.get(name, self.start.tensors[name]))
        return module


class Start:
    """The reference as its own constructor leaves it."""

    def __init__(self, problem: Problem, call: Call, seed: int, fixed: Collection[str]) -> None:
        self.problem, self.call, self.seed = problem, call, seed
        self.module = self.construct(problem.reference)
        self.tensors = tensors_of(self.module)
        self.fixed = self.tensors.keys() & fixed

    def construct(self, constructor: Constructor) -> nn.Module:
        return self.problem.construct(constructor, self.call, self.seed)

    def is_redrawn(self, name: str) -> bool:
        """A buffer with a pattern of its own, such as a mask or a blur filter, is part of what the module does."""
        tensor = self.tensors[name]
        return isinstance(tensor, nn.Parameter) or bool((tensor == tensor.reshape(-1)[0]).all())

    def redraw(self, name: str, generator: torch.Generator) -> torch.Tensor:
        """Values of about the same size. A buffer keeps its sign, as a variance must."""
        tensor = self.tensors[name]
        values = tensor.detach().float().cpu()
        uniform = torch.rand(values.shape, generator=generator)
        if not values.any():
            return 2 * uniform - 1
        if isinstance(tensor, nn.Parameter) and values.numel() > 1 and bool((values == values.reshape(-1)[0]).all()):
            values = torch.where(torch.rand(values.shape, generator=generator) < 0.25, -values, values)
        return values * (0.5 + uniform)
