"""A library's calls as lines of source. The worker runs them and repro.py prints them, so the two cannot differ."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Case = dict[str, Any]
Lines = list[str]
FILENAME = "<the call>"
# Whatever the lines leave in one of these variables is judged too, if SUPPORTS lists it among its extras.
EXTRA_VARIABLES = ["second_output", "first_run", "first_run_second_output", "y"]
EXTRA_VARIABLES += ["later_call", "refilled_x", "refilled_w", "earlier_result"]


class Operand(NamedTuple):
    source: str  # An expression that gives it as a float32 array.
    shape: list[int]


Data = Mapping[str, Operand]


class Program:
    """`call(case, data)` writes the lines for one case.

    They put each operand in a variable of its name, and leave the outputs in the variables that `outputs` names.
    """

    # Reads an operand or an output as an array.
    as_array = "{}"

    def __init__(self, call: Callable[[Case, Data], Lines], *preamble: str) -> None:
        self.call = call
        self.preamble: Lines = []
        self.names: dict[str, Any] = {"np": np, "os": os, "sys": sys}  # Every repro.py imports these.
        self.prepare(*preamble)

    def prepare(self, *lines: str) -> None:
        """Runs lines that come before every call: imports and settings."""
        execute(list(lines), self.names)
        self.preamble.extend(lines)

    def outputs(self, case: Case) -> dict[str, str]:
        """The variable of each output."""
        return {output_names(case)[0]: "got"}

    def extra(self, name: str) -> str:
        """The variable of an extra."""
        return name

    def call_together(self, calls: list[tuple[Case, Data]]) -> Lines:
        """For an adapter with `run_together`: lines that run the cases as one, and leave the last one's outputs."""
        raise NotImplementedError("this adapter cannot write a script for a batch")

    def later_calls(self, case: Case) -> Lines:
        """Lines that follow those of `call`, and test what the call left behind."""
        return []

    def lines_to_run(self, case: Case, data: Data) -> Lines:
        """Those of `call`, unless some of them have run already and their results were kept."""
        return self.call(case, data)

    def variables_after(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        lines = [*self.lines_to_run(case, operands(tensors)), *self.later_calls(case)]
        variables = {**self.names, "tensors": tensors}
        try:
            execute(lines, variables)
            return dict(variables)
        finally:
            # A function among them refers back to them, which would keep the case's memory alive.
            variables.clear()

    def observe(self, case: Case, variables: dict[str, Any]) -> dict[str, Any]:
        """What the library says of how it ran: "kernels", and "computed_in" if that is not the case's type."""
        return {}

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        variables = self.variables_after(case, tensors)
        return {**self.results(case, tensors, variables), **self.observe(case, variables)}

    def results(self, case: Case, tensors: dict[str, np.ndarray], variables: dict[str, Any]) -> dict[str, Any]:
        for name, array in tensors.items():
            self.show_changes(variables.get(name), array)
        extras = {name: variables[name] for name in EXTRA_VARIABLES if name in variables}
        return extras | {name: variables[variable] for name, variable in self.outputs(case).items()}

    def show_changes(self, operand: Any, array: np.ndarray) -> None:
        """The harness watches only its own array, so a change to the copy that a cast made is passed on."""
        is_cast = isinstance(operand, np.ndarray) and operand.dtype != array.dtype
        if is_cast and not np.array_equal(operand, array.astype(operand.dtype), equal_nan=True):
            array[...] = operand


def operands(tensors: dict[str, np.ndarray]) -> Data:
    """For lines that run beside a variable `tensors`."""
    return {name: Operand(f"tensors[{name!r}]", list(array.shape)) for name, array in tensors.items()}


def without_data(case: Case) -> Case:
    """What compiled code depends on."""
    return {key: value for key, value in case.items() if key != "data"}


def fits_form(value: str, form: str) -> bool:
    """A form is N for a count, the choices with bars between them, or any other word for free text."""
    if form == "N":
        return value.isdecimal()
    if "|" in form:
        return value in form.split("|")
    return True


def check_options(options: Mapping[str, str], forms: Mapping[str, str]) -> None:
    """`forms` has the form of each option's value, as `fits_form` takes it."""
    for key, value in options.items():
        if key not in forms or not fits_form(value, forms[key]):
            usage = ", ".join(f"{key}={form}" for key, form in forms.items())
            raise ValueError(f"cannot use {key}={value}; the options are {usage}")


def execute(lines: Lines, variables: dict[str, Any]) -> None:
    source = "\n".join(lines)
    linecache.cache[FILENAME] = (len(source), None, source.splitlines(keepends=True), FILENAME)  # For tracebacks.
    exec(compile(source, FILENAME, "exec"), variables)  # noqa: S102 - running it is the job


def release(version: str) -> tuple[int, ...]:
    """The leading numbers of a version such as 2.1.0a0+cpu, for comparing."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def require_numpy_1(name: str, version: str, first_for_numpy_2: str) -> None:
    """Some wheels from before NumPy 2 load beside it, and then crash or raise on every case."""
    if () < release(version) < release(first_for_numpy_2) and release(np.__version__) >= (2,):
        raise RuntimeError(f"{name} {version} does not work with NumPy {np.__version__}; install 'numpy<2'")


def require_release(name: str, version: str, oldest: str) -> None:
    """Without this, the calls that an older release lacks would be reported as its bugs."""
    if () < release(version) < release(oldest):
        raise RuntimeError(f"{name} {version} is too old for this adapter; install {oldest} or later")


def indented(lines: Lines) -> Lines:
    return ["    " + line for line in lines]


def arguments(*positional: str, **named: object) -> str:
    """An argument list. The positional ones are source, the named ones are values, and None leaves one out."""
    return ", ".join([*positional, *(f"{name}={value!r}" for name, value in named.items() if value is not None)])


def unless_all(neutral: int, sizes: list[int]) -> list[int] | None:
    return None if all(size == neutral for size in sizes) else sizes


def arithmetic_words(post_op: str) -> list[str]:
    """The words of a name such as add_scalar or tensor_mul. An unknown stage must not pass for one."""
    words = post_op.split("_")
    if not set(words) <= {"add", "mul", "scalar", "channel", "tensor"}:
        raise ValueError(f"the adapter does not know the stage {post_op}")
    return words


def output_names(case: Case) -> list[str]:
    if case["pass"] == "training":
        return ["dx", "dw", "db"] if case["bias"] else ["dx", "dw"]
    return [{"fwd": "y", "bwd_data": "dx", "bwd_weights": "dw", "bwd_bias": "db"}[case["pass"]]]


def operand_shape(case: Case, name: str) -> list[int]:
    """The shape of x, w or the bias, which a gradient's request may leave out."""
    groups, ins, outs = case["groups"], case["in_channels_per_group"], case["out_channels_per_group"]
    if name == "bias":
        return [groups * outs]
    if name == "x":
        return [case["batch"], groups * ins, *case["field"]]
    if case["op"] == "transposed":
        return [groups * ins, outs, *case["kernel"]]
    return [groups * outs, ins, *case["kernel"]]
