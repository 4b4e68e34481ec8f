"""One call of a kernel on a plain layer, and what came of it."""

from __future__ import annotations

import enum
import re
from typing import Any, NamedTuple

import torch
from convfuzz.kernel import declines
from convfuzz.kernel.holding import Holding
from convfuzz.pytorch.program import DTYPES
from convfuzz.worker.program import Case, Lines, execute, operand_shape

# Enough for a sum in bf16. A result beyond it is only a suspect, which the oracle then judges.
TOLERANCE = 0.05


class Outcome(enum.IntEnum):
    """Of several layers' outcomes, the first in this order counts."""

    RIGHT = enum.auto()
    # It has the right shape, but not the right type or values.
    WRONG = enum.auto()
    # A check names what was asked about.
    DECLINED = enum.auto()
    # It raised anything else, died, hung, or gave another shape.
    FAILED = enum.auto()
    # Autograd has no such gradient.
    NO_GRADIENT = enum.auto()
    NOT_IMPLEMENTED = enum.auto()


class Answer(NamedTuple):
    outcome: Outcome
    reason: str = ""
    # The process may now fail calls that a new one would not.
    is_device_lost: bool = False

    def has_run(self) -> bool:
        return self.outcome in (Outcome.RIGHT, Outcome.WRONG)

    def is_refusal(self) -> bool:
        return self.outcome in (Outcome.DECLINED, Outcome.NOT_IMPLEMENTED)


class Question(NamedTuple):
    """`lines` call the kernel, which they know as `name`. `subject` is the pattern for what a check may decline."""

    lines: Lines
    name: str
    case: Case
    device: str
    wanting: str | None
    subject: str

    def operands(self, dtype: torch.dtype, device: str) -> dict[str, Any]:
        ones = {
            name: torch.ones(operand_shape(self.case, name), dtype=dtype, device=device) for name in ("x", "w", "bias")
        }
        return {name: tensor.requires_grad_(name == self.wanting) for name, tensor in ones.items()}

    def right_results(self) -> list[torch.Tensor]:
        case, operands = self.case, self.operands(torch.float32, "cpu")
        pads = [size for ends in reversed([*zip(case["pad_lower"], case["pad_upper"])]) for size in ends]
        name = f"{'conv_transpose' if case['op'] == 'transposed' else 'conv'}{len(case['field'])}d"
        x, bias = torch.nn.functional.pad(operands["x"], pads), operands["bias"] if case["bias"] else None
        y = getattr(torch.nn.functional, name)(x, operands["w"], bias, groups=case["groups"])
        return [y, *torch.autograd.grad(y, operands[self.wanting], torch.ones_like(y))] if self.wanting else [y]

    def answer(self, kernel: Any) -> Answer:
        right = self.right_results()
        try:
            return self.compare(kernel, right)
        except Exception as error:  # noqa: BLE001 - whatever it raises is an answer
            is_lost = declines.is_device_fault(error) or not self.can_synchronize()
            return Answer(Outcome.FAILED if is_lost else self.outcome_of(error), declines.summary(error), is_lost)

    def outcome_of(self, error: Exception) -> Outcome:
        if self.wanting and re.search(declines.NO_AUTOGRAD, str(error)):
            return Outcome.NO_GRADIENT
        if declines.is_check_on(self.subject, error):
            return Outcome.DECLINED
        return Outcome.NOT_IMPLEMENTED if isinstance(error, NotImplementedError) else Outcome.FAILED

    def synchronize(self) -> None:
        """A device reports a kernel's fault only later."""
        kind = self.device.partition(":")[0]
        if synchronize := getattr(getattr(torch, kind, None), "synchronize", None):
            synchronize(*([] if kind in (self.device, "mps") else [self.device]))

    def can_synchronize(self) -> bool:
        try:
            self.synchronize()
        except Exception:  # noqa: BLE001 - the kernel's own error is the one to report
            return False
        return True

    def compare(self, kernel: Any, right: list[torch.Tensor]) -> Answer:
        dtype = eval(DTYPES[self.case["dtype"]])
        operands = self.operands(dtype, self.device)
        variables = {"torch": torch, "Holding": Holding, self.name: kernel, **operands}
        execute(self.lines, variables)
        self.synchronize()
        y = variables["y"]
        if not isinstance(y, torch.Tensor) or y.shape != right[0].shape:
            return Answer(Outcome.FAILED, "it gave no tensor of the right shape")
        results = [y]
        if self.wanting:
            if y.requires_grad:
                results += torch.autograd.grad(y, operands[self.wanting], torch.ones_like(y), allow_unused=True)
                self.synchronize()
            if not y.requires_grad or results[-1] is None:
                return Answer(Outcome.NO_GRADIENT, "autograd gave no such gradient")
        for got, want in zip(results, right):
            if got.dtype != dtype or not torch.allclose(got.detach().cpu().float(), want.detach(), rtol=TOLERANCE):
                return Answer(Outcome.WRONG, "it gave a wrong result")
        return Answer(Outcome.RIGHT)


class HasCuda(NamedTuple):
    def answer(self, _: Any) -> Answer:
        return Answer(Outcome.RIGHT if torch.cuda.is_available() else Outcome.NOT_IMPLEMENTED)
