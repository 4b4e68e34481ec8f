"""Changes to a call that its layer does not show: another scale, pool or epsilon, or `eval`."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import torch

from .knobs import Knobs, run_on_fixed_inputs, run_plainly
from .layer import Layer
from .problem import BadProblem, Call, Place, Problem
from .truth import tensors_in

# Such as an epsilon, which must grow by far more to show.
TINY = 1e-2


@dataclass(frozen=True)
class Variation:
    """With no place, the modules are put in eval mode."""

    place: Place | None = None
    value: Any = None

    def of(self, call: Call) -> Call:
        return replace(call, is_eval=True) if self.place is None else call.changed({self.place: self.value})

    def advice(self, call: Call) -> str:
        """For a submission that passes `call`, and fails its variation."""
        if self.place is None:
            return "it passes in training mode, so look at what it does after eval()"
        slot = self.place.slot
        return f"it passes with {slot}={call.values[slot]!r}, so look at how it uses {slot}"


def are_equal(one: Any, other: Any) -> bool:
    pairs = zip(tensors_in(one), tensors_in(other))
    return all(
        left.shape == right.shape and torch.equal(left.nan_to_num(), right.nan_to_num()) for left, right in pairs
    )


def is_repeatable(problem: Problem, call: Call) -> bool:
    module = problem.construct(problem.reference, call).float()
    module = module.eval() if call.is_eval else module
    state = torch.get_rng_state()
    results = [run_on_fixed_inputs(problem, call, module) for _ in range(2)]
    return are_equal(*results) and torch.equal(state, torch.get_rng_state())


def needs_eval(problem: Problem, call: Call) -> bool:
    """Whether only eval mode makes the reference a function of its input, as with dropout."""
    for is_eval in (False, True):
        if is_repeatable(problem, replace(call, is_eval=is_eval)):
            return is_eval
    raise BadProblem(
        "the reference draws random numbers or keeps state between calls even after eval(), so no result is the right "
        "one; use nn.Dropout, or pass training=self.training"
    )


def other_values(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, 2 * value] if value else [1]
    if value == 0:
        return [-0.25]
    return [value * (100 if abs(value) < TINY else 0.75)]


def find(knobs: Knobs, samples: list[tuple[Call, Layer]]) -> list[Variation]:
    """Those that change some sample's result. An argument that the reference ignores could mean anything."""
    problem = knobs.problem
    candidates = [[Variation()]]
    for place in knobs.others:
        value = problem.given.at(place)
        is_shape = place.position is not None and any(call.at(place) != value or value == 1 for call, _ in samples)
        if isinstance(place.slot, str) and not is_shape:
            candidates.append([Variation(place, other) for other in other_values(value)])
    results = [run_plainly(problem, call) for call, _ in samples]

    def tells(variation: Variation) -> bool:
        for (call, layer), result in zip(samples, results):
            varied = variation.of(call)
            with contextlib.suppress(Exception):  # The reference does not take it.
                if knobs.try_trace(varied) == layer and not are_equal(run_plainly(problem, varied), result):
                    return is_repeatable(problem, varied)
        return False

    firsts = (next(filter(tells, alternatives), None) for alternatives in candidates)
    return [variation for variation in firsts if variation]
