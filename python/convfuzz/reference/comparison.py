"""Runs the reference and the submission on one call, and finds what is wrong with the submission."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from . import data, faults
from .faults import Declined, Fault
from .layer import OUT_CHANNELS, Layer, is_one_convolution, reach
from .parameters import Counterparts, Start
from .problem import Call, Problem, is_drawn
from .truth import Truth, tensors_in

# PyTorch's own error widens the tolerance, up to this many times. Beyond that, PyTorch is wrong.
MOST_WIDENING = 16
# Calls after the third stop at this time, so that a slow kernel does not time out.
SECONDS_FOR_MORE_CALLS = 0.3
PYTORCH_FAILS = "PyTorch itself fails, so the submission was not judged"


@dataclass(frozen=True)
class Arithmetic:
    """`unit` is the relative error of holding a value, which is above the type's own with TF32."""

    device: str
    dtype: torch.dtype
    unit: float


@dataclass
class Passed:
    is_weak: bool
    # The first result, if the module is one convolution. The exact oracle is then its judge.
    y: torch.Tensor | None


def are_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.shape != other.shape:
        return False
    return torch.equal(one, other) or bool(((one == other) | (one.isnan() & other.isnan())).all())


def is_unchanged(inputs: list[Any], before: list[Any]) -> bool:
    return all(map(are_same, tensors_in(inputs), tensors_in(before)))


def copied(inputs: list[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, torch.Tensor) else value for value in inputs]


class Expectation:
    """What the reference makes of some inputs."""

    def __init__(self, reference: nn.Module, inputs: list[Any], arithmetic: Arithmetic, is_judged: bool) -> None:
        self.inputs = inputs
        used = copied(inputs)
        self.own = tensors_in(reference(*used))
        self.may_change_inputs = not is_unchanged(used, inputs)
        self.truth = Truth(reference, inputs, arithmetic.dtype, arithmetic.unit) if is_judged else None
        if self.truth and (ratios := self.truth.judge(self.own)):
            worst = max(float(ratio.max()) for ratio in ratios if ratio.numel())
            if worst > MOST_WIDENING:
                raise Declined(f"{PYTORCH_FAILS}: the reference in {arithmetic.dtype} is far from itself in f64")
            self.truth.factor *= 2 * worst

    def wrong_values(self, got: list[torch.Tensor]) -> Fault | None:
        return faults.of_values(got, self.truth) if self.truth else None


class Comparison:
    """`fixed` names the reference's tensors that no seed changes. `around` wraps each call of the submission."""

    def __init__(
        self,
        problem: Problem,
        call: Call,
        *,
        seed: int,
        fixed: Collection[str],
        arithmetic: Arithmetic,
        around: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self.problem, self.call, self.seed, self.fixed = problem, call, seed, fixed
        self.arithmetic, self.around = arithmetic, around
        self.name = getattr(problem.submission, "__name__", "submission")
        self.description, self.last_note = problem.describe(call, self.name), ""
        self.generator = torch.Generator().manual_seed(seed)

    def note(self, text: str) -> None:
        """The last line of the log goes into a crash's message, so it says whose code is running."""
        if text != self.last_note:
            print(text, flush=True)
        self.last_note = text

    @contextlib.contextmanager
    def as_reference(self) -> Iterator[None]:
        self.note("in PyTorch itself, which was running the reference and not the submission")
        try:
            yield
        except Declined:
            raise
        except Exception as error:
            traceback.print_exc()
            raise Declined(f"{PYTORCH_FAILS}: the reference raised {type(error).__name__}: {error}") from error

    @contextlib.contextmanager
    def as_submission(self) -> Iterator[None]:
        self.note(f"in {self.description}")
        try:
            with self.around():
                yield
                if self.arithmetic.device.startswith("cuda"):  # A kernel's error is raised by some later call.
                    torch.cuda.synchronize(self.arithmetic.device)
        except (Exception, SystemExit) as error:
            raise Fault("error", f"{type(error).__name__}: {error}") from error

    def placed(self, module: nn.Module) -> nn.Module:
        module = module.to(self.arithmetic.device)
        if self.arithmetic.dtype != torch.float32:
            module = module.to(self.arithmetic.dtype)
        return module.eval() if self.call.is_eval else module

    def inputs_from(self, x: torch.Tensor) -> list[Any]:
        problem = self.problem

        def make(index: int, shape: tuple[int, ...]) -> torch.Tensor:
            is_x = index == problem.first_input and x.numel() == torch.Size(shape).numel()
            values = x.reshape(shape) if is_x else data.like(x, shape, self.generator)
            return data.in_layout_of(problem.inputs[index], values.to(self.arithmetic.device, self.arithmetic.dtype))

        return problem.make_inputs(self.call, make, self.arithmetic.device)

    def prepare(self, operands: Mapping[str, torch.Tensor]) -> None:
        """Chooses the new tensors, and constructs the reference with them."""
        with self.as_reference():
            start = Start(self.problem, self.call, self.seed, self.fixed)
            ours = Counterparts(start, self.problem.reference)
        with self.as_submission():
            self.theirs = Counterparts(start, self.problem.submission)
        with self.as_reference():
            names = sorted(name for name in ours.found() & self.theirs.found() if start.is_redrawn(name))
            self.new = {name: start.redraw(name, self.generator) for name in names}
            self.unmatched = sorted(start.tensors.keys() - start.fixed - self.theirs.found())

            blank = self.problem.make_inputs(self.call, lambda _, shape: torch.empty(shape))
            module = start.module.float().cpu()
            reached = reach(module, blank)
            owners = {id(tensor): name for name, tensor in start.tensors.items() if name in self.new}
            held = {"w": reached.operands["weight"], "bias": reached.operands.get("bias")}
            homes = {key: owners.get(id(tensor)) for key, tensor in held.items() if tensor is not None}
            self.is_exact = (
                all(homes.values())
                and reached.operands["input"] is blank[self.problem.first_input]
                and reached.operands["input"].shape == operands["x"].shape
                and is_one_convolution(module, blank)
            )
            if not self.is_exact:
                channels = Layer.of_operands(reached.name, reached.operands).numbers[OUT_CHANNELS]
                operands = data.tempered(operands, channels)
            self.new.update({name: operands[key] for key, name in homes.items() if name})
            self.has_specials = not all(bool(tensor.isfinite().all()) for tensor in operands.values())
            self.inputs = self.inputs_from(operands["x"])
            self.reference = self.placed(ours.construct(self.new))

    def expect(self, inputs: list[Any]) -> Expectation:
        with self.as_reference():
            # Correct kernels spread a NaN in different ways, which only the exact oracle knows.
            return Expectation(self.reference, inputs, self.arithmetic, is_judged=not self.has_specials)

    def construct(self) -> nn.Module:
        with self.as_submission():
            return self.placed(self.theirs.construct(self.new))

    def result_of(self, module: nn.Module, inputs: list[Any], expected: Expectation) -> list[torch.Tensor]:
        with self.as_submission():
            got = tensors_in(module(*inputs))
        if not expected.may_change_inputs and not is_unchanged(inputs, expected.inputs):
            raise Fault("changed_input", "it modified its input")
        if fault := faults.of_form(got, expected.own):
            raise fault
        return got

    @torch.no_grad()
    def run(self, operands: Mapping[str, torch.Tensor], calls: int) -> Passed:
        """Raises Fault or Declined. One instance gets all the calls."""
        self.prepare(operands)
        first = self.expect(self.inputs)
        module, inputs = self.construct(), copied(self.inputs)
        got = self.result_of(module, inputs, first)
        y = got[0].clone() if self.is_exact else None
        if fault := first.wrong_values(got):
            if self.is_exact:
                return Passed(False, y)
            if self.unmatched:
                fault.message += f". {self.name} has no tensor that can stand for {', '.join(self.unmatched)}"
            raise fault
        if calls > 1 and not self.has_specials:
            self.call_again(module, inputs, got, first, calls)
        return Passed(first.truth is None or first.truth.is_weak(), y)

    def call_again(
        self, module: nn.Module, inputs: list[Any], earlier: list[torch.Tensor], first: Expectation, calls: int
    ) -> None:
        """The same input tensors are filled with other values and with the first ones, by turns."""
        second = self.expect([data.refilled(value) if is_drawn(value) else value for value in self.inputs])
        deadline = time.monotonic() + SECONDS_FOR_MORE_CALLS
        right: dict[int, list[torch.Tensor]] = {1: copied(earlier)}
        for number in range(2, calls + 1):
            if number > 3 and time.monotonic() > deadline:
                return
            expected = first if number % 2 else second
            for tensor, values in zip(tensors_in(inputs), tensors_in(expected.inputs)):
                tensor.copy_(values)
            before = copied(earlier)
            got = self.result_of(module, inputs, expected)
            if not expected.may_change_inputs and not is_unchanged(earlier, before):
                raise Fault("earlier_result", f"call {number} changed the result that call {number - 1} had returned")
            is_known = number % 2 in right and is_unchanged(got, right[number % 2])
            if not is_known and (fault := expected.wrong_values(got)):
                afresh = self.result_of(self.construct(), copied(expected.inputs), expected)
                raise expected.wrong_values(afresh) or Fault(
                    "later_call",
                    f"call {number} on one instance, whose input was refilled in place, is wrong where a new "
                    f"instance is right: {fault.message}",
                )
            right[number % 2], earlier = copied(got), got
