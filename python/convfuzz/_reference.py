"""The part of `check` that hands a reference to the worker."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from . import _handover
from ._errors import CannotTest


def without_values(value: Any) -> Any:
    """The worker draws its own floats, so only their shape, type and layout are sent."""
    import torch

    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def getter(value: Any) -> Any:
    return value if callable(value) else functools.partial(copy.copy, value)


def problem_of(reference: Any, init_inputs: Any, inputs: Any) -> SimpleNamespace:
    """In KernelBench's form. The arguments take the place of a Python module's own functions."""
    import torch

    if isinstance(reference, torch.nn.Module) or not (callable(reference) or hasattr(reference, "__dict__")):
        raise CannotTest("reference must be a module's class, or a Python module that has one named Model")
    own = {"Model": reference, "get_init_inputs": list} if callable(reference) else vars(reference)
    problem = {name: own.get(name) for name in ("Model", "get_init_inputs", "get_inputs")}
    if init_inputs is not None:
        problem["get_init_inputs"] = getter(dict(init_inputs) if isinstance(init_inputs, Mapping) else init_inputs)
    if inputs is not None:
        listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        problem["get_inputs"] = inputs if callable(inputs) else getter([without_values(value) for value in listed])
    elif callable(reference):
        raise CannotTest("a reference class needs inputs, as in inputs=[torch.rand(2, 3, 8, 8)]")
    return SimpleNamespace(**problem)


def flag(problem: SimpleNamespace, caller: ModuleType | None, store: Path) -> str:
    directory = store / "reference"
    directory.mkdir(exist_ok=True)
    path, _, _ = _handover.target(problem, caller, directory).rpartition(":")
    return f"--reference={path}"
