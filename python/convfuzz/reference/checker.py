"""Answers the campaign: turns a case into a call, compares the two modules on it, and gives the verdict."""

from __future__ import annotations

import contextlib
import signal
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from convfuzz.kernel.declines import is_device_fault
from convfuzz.kernel.signature import defining_file
from convfuzz.worker.program import Case
from convfuzz.worker.server import is_raised_in

from .advice import advise
from .comparison import Comparison
from .faults import Declined, Fault
from .knobs import NotAccepted, run_plainly
from .layer import Layer
from .nearby import is_small
from .plan import Plan
from .problem import Call
from .variations import Variation

# Reports know an untested given shape by these words.
GIVEN_NOT_TESTED = "the given shape was not tested"
# A submission that interprets its loops would time out on a large given shape, which is no fault.
SECONDS_FOR_A_LARGE_CALL = 20
# The first may have gone on compiling.
SLOW_CALLS_BEFORE_GIVING_UP = 2
# Layers up to this size can afford the usual number of calls.
MAX_MACS_FOR_USUAL_CALLS = 1 << 18
USUAL_CALLS, MANY_CALLS = 16, 150


class TooSlow(BaseException):
    """A module's own `except Exception` lets it through."""


class Trial(NamedTuple):
    """What a case and its data seed stand for."""

    call: Call
    variation: Variation | None
    calls: int


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    def interrupt(*_: Any) -> None:
        raise TooSlow

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(SECONDS_FOR_A_LARGE_CALL)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, earlier)


def calls_for(layer: Layer, seed: int) -> int:
    """On one instance. A run starts with the given shape on data seed 2."""
    if seed % 64 == 2:
        return MANY_CALLS
    if layer.macs() <= MAX_MACS_FOR_USUAL_CALLS:
        return USUAL_CALLS
    return 2 if is_small(layer, layer) else 1


class Checker:
    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.name = plan, name
        self.own_file = defining_file(plan.problem.submission)
        self.slow_calls = 0
        # The verdict on the last comparison, if the submission raised a device's fault in it.
        self.device_fault: dict[str, Any] | None = None

    def trial(self, case: Case) -> Trial:
        """The shrinker ends on data seed 0 or 1 if it can, so those seeds have no variation."""
        plan, layer, seed = self.plan, Layer.of_case(case), case["data"]["seed"]
        is_given = layer == plan.knobs.given
        if not is_given and not plan.has_nearby:
            raise Declined("only the given shape was asked for")
        try:
            call = plan.call_for(layer)
        except NotAccepted:
            raise Declined("the reference accepts no call that has this convolution") from None
        calls = calls_for(layer, seed)
        if is_given or not plan.variations or seed < 2 or seed % 2 == 0:
            return Trial(call, None, calls)
        variation = plan.variations[seed // 2 % len(plan.variations)]
        try:
            run_plainly(plan.problem, variation.of(call))
        except Exception:  # noqa: BLE001 - the reference does not take it at this shape
            return Trial(call, None, calls)
        return Trial(call, variation if plan.knobs.try_trace(variation.of(call)) == layer else None, calls)

    def context(self, call: Call, advice: str) -> str:
        """What follows a failure's message."""
        return f"{self.plan.problem.describe(call, self.name)}\nadvice: {advice}"

    def compare(self, case: Case, tensors: dict[str, np.ndarray], call: Call, calls: int) -> dict[str, Any]:
        plan, layer = self.plan, Layer.of_case(case)
        is_timed = layer == plan.knobs.given and not is_small(layer, layer)
        comparison = Comparison(
            plan.problem,
            call,
            seed=case["data"]["seed"],
            fixed=plan.fixed,
            arithmetic=plan.arithmetic(case["dtype"]),
            around=time_limit if is_timed else contextlib.nullcontext,
        )
        operands = {name: torch.from_numpy(array) for name, array in tensors.items()}

        def described(fault: str | None) -> dict[str, str]:
            return {"call": self.context(call, advise(fault, layer, plan.knobs.given, operands))}

        try:
            if is_timed and self.slow_calls >= SLOW_CALLS_BEFORE_GIVING_UP:
                raise TooSlow
            passed = comparison.run(operands, calls)
        except Declined as reason:
            # The submission has broken the device for good. On a second error the harness starts a new process.
            if self.device_fault and is_device_fault(reason):
                return self.device_fault
            raise
        except TooSlow:
            self.slow_calls += 1
            raise Declined(f"one call of the submission takes over {SECONDS_FOR_A_LARGE_CALL} s") from None
        except Fault as fault:
            if error := fault.__cause__:
                is_a_limit = isinstance(error, NotImplementedError) and layer != plan.knobs.given
                if is_a_limit and is_raised_in(error, self.own_file):
                    raise Declined(str(error)) from None
                traceback.print_exception(type(error), error, error.__traceback__)
            verdict = {"compared": {**described(fault.kind), "fault": fault.kind, "message": fault.message}}
            self.device_fault = verdict if error and is_device_fault(error) else None
            return verdict
        self.device_fault = None
        return {"compared": {**described(None), "weak": passed.is_weak}, "y": passed.y}

    def judge(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        call, variation, calls = self.trial(case)
        if variation is None:
            return self.compare(case, tensors, call, calls)
        varied = self.compare(case, tensors, variation.of(call), calls)
        if "fault" not in varied["compared"]:
            return varied
        plain = self.compare(case, tensors, call, calls)
        if "fault" in plain["compared"]:
            return plain
        context = self.context(variation.of(call), variation.advice(call))
        fault = "other_argument" if variation.place else "eval_mode"
        return {"compared": {**varied["compared"], "fault": fault, "call": context}}

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        try:
            return self.judge(case, tensors)
        except Declined as reason:
            is_given = Layer.of_case(case) == self.plan.knobs.given
            return {"declined": f"{GIVEN_NOT_TESTED}: {reason}" if is_given else str(reason)}
