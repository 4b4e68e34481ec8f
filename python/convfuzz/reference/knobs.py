"""Which numbers of a call set which numbers of its layer, and so the call that a case stands for."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .layer import GROUPS, IN_CHANNELS, OUT_CHANNELS, Layer, Quantity, trace
from .problem import Call, Place, Problem

# Each way to set the numbers that follow the layer costs a forward pass.
MAX_WAYS = 6
CHANNEL_WORDS = ("channel", "group", "feature")


class NotAccepted(Exception):
    """No call of the reference has this layer."""


@dataclass(frozen=True)
class Knob:
    """A number of the call. Raising it by one raises `quantities`, which are equal, by `slope`."""

    place: Place
    quantities: tuple[Quantity, ...]
    slope: float
    # Also those that only come along, as a padding of half the kernel does.
    moved: tuple[Quantity, ...]


def knob_between(place: Place, step: int, before: Layer, after: Layer) -> Knob | None:
    moves = {key: (old, after.numbers[key]) for key, old in before.numbers.items() if after.numbers[key] != old}
    if not moves:
        return None
    old, new = next(iter(moves.values()))
    return Knob(place, tuple(key for key in moves if moves[key] == (old, new)), (new - old) / step, tuple(moves))


def run_plainly(problem: Problem, call: Call) -> Any:
    """The reference's result on fixed random inputs."""
    module = problem.construct(problem.reference, call)
    module = module.eval() if call.is_eval else module
    return run_on_fixed_inputs(problem, call, module.float())


def run_on_fixed_inputs(problem: Problem, call: Call, module: torch.nn.Module) -> Any:
    generator = torch.Generator().manual_seed(0)
    inputs = problem.make_inputs(call, lambda _, shape: 4 * torch.randn(shape, generator=generator))
    # oneDNN would compile each new shape.
    was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with torch.no_grad():
            return module(*inputs)
    finally:
        torch.backends.mkldnn.enabled = was_enabled


class Knobs:
    """They are found by changing each whole number of the given call, and watching the layer."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.given = trace(problem, problem.given)
        self.knobs: list[Knob] = []
        whole = [place for place in problem.given.places() if isinstance(problem.given.at(place), int)]
        self.x_channels = Place(
            problem.first_input, len(problem.given.values[problem.first_input]) - self.given.rank - 1
        )
        refused = [place for place in whole if not self.find(place, problem.given, self.given)]
        # More groups may need more channels first.
        with contextlib.suppress(Exception):
            doubled = self.given.changed({key: 2 * self.given.numbers[key] for key in (IN_CHANNELS, OUT_CHANNELS)})
            roomy = self.set_knobs(doubled)
            if refused:
                layer = trace(problem, roomy)
                for place in refused:
                    self.find(place, roomy, layer)
        taken = {knob.place for knob in self.knobs}
        self.others = [place for place in problem.given.places() if place not in taken]

    def find(self, place: Place, call: Call, layer: Layer) -> bool:
        """Adds the place's knob, if it is one. False if the reference took no other value there."""
        value = call.at(place)
        is_size = isinstance(place.slot, int)
        tries = [not value] if isinstance(value, bool) else [2 * value] if is_size else [value + 1, 2 * value]
        is_taken = False
        for number in filter(lambda number: number != value, tries):
            changes = {place: number}
            if not is_size and value == call.at(self.x_channels):  # What stands before the convolution may check it.
                changes = {**changes, self.x_channels: number}
            after = self.try_trace(call.changed({place: number})) or self.try_trace(call.changed(changes))
            if after is None:
                continue
            is_taken = True
            if knob := knob_between(place, number - value, layer, after):
                if not any(knob.quantities[0] in other.quantities for other in self.knobs):
                    self.knobs.append(knob)
                break
        return is_taken

    def try_trace(self, call: Call) -> Layer | None:
        try:
            layer = trace(self.problem, call)
        except Exception:  # noqa: BLE001 - any refusal means that the call is not valid
            return None
        return layer if (layer.is_transposed, layer.rank) == (self.given.is_transposed, self.given.rank) else None

    def turned(self, call: Call, now: Layer, wanted: Layer) -> Call:
        numbers = {}
        for knob in self.knobs:
            key, value = knob.quantities[0], call.at(knob.place)
            numbers[knob.place] = type(value)(value + round((wanted.numbers[key] - now.numbers[key]) / knob.slope))
        return call.changed(numbers)

    def set_knobs(self, wanted: Layer) -> Call:
        call = self.turned(self.problem.given, self.given, wanted)
        if self.problem.given.at(self.x_channels) == self.given.numbers[IN_CHANNELS]:
            return call.changed({self.x_channels: wanted.numbers[IN_CHANNELS]})
        return call

    def choices(self, place: Place, wanted: Layer) -> list[int]:
        """The values to try, best first, for a number that is no knob but may have to match the layer."""
        value = self.problem.given.at(place)
        pairs = [(self.given.y_shape(), wanted.y_shape()), (self.given.x_shape(), wanted.x_shape())]
        channels = [
            wanted.numbers[key] for key in (GROUPS, OUT_CHANNELS, IN_CHANNELS) if self.given.numbers[key] == value
        ]
        equal = [new for olds, news in pairs for old, new in zip(olds, news) if old == value]
        if place.position is None:
            divisors = [math.gcd(value, wanted.numbers[key]) for key in (OUT_CHANNELS, IN_CHANNELS)]
            is_channels = value > 1 and any(word in str(place.slot) for word in CHANNEL_WORDS)
            ordered = [*(channels if is_channels else []), value, *channels, *divisors, *equal]
            return list(dict.fromkeys(ordered if value > 1 else [value, *channels]))
        # A shape is most likely broadcast against the result or the input.
        from_end = place.position - len(self.problem.given.values[place.slot])
        aligned = [news[from_end] for olds, news in pairs if -from_end <= len(olds) and olds[from_end] == value]
        if value == 1 or not isinstance(place.slot, int) and not aligned and not channels:
            return list(dict.fromkeys([value, *aligned]))
        return list(dict.fromkeys([*aligned, *channels, *equal, value]))

    def ways(self, wanted: Layer) -> Iterator[Call]:
        """Calls that should have this layer: the likeliest, and then each with one number changed."""
        followers = [place for place in self.others if type(self.problem.given.at(place)) is int]
        choices = {place: self.choices(place, wanted) for place in followers if place != self.x_channels}
        likeliest = self.set_knobs(wanted).changed({place: values[0] for place, values in choices.items()})
        yield likeliest
        others = [
            (rank, place, value) for place, values in choices.items() for rank, value in enumerate(values) if rank
        ]
        for _, place, value in sorted(others, key=lambda other: other[0])[: MAX_WAYS - 1]:
            yield likeliest.changed({place: value})

    def can_reach(self, wanted: Layer) -> bool:
        """A quick test, which passes some layers that no call has."""
        if (wanted.is_transposed, wanted.rank) != (self.given.is_transposed, self.given.rank):
            return False
        free = {key for knob in self.knobs for key in knob.moved}
        is_tied = all(len({wanted.numbers[key] for key in knob.quantities}) == 1 for knob in self.knobs)
        return is_tied and all(key in free or size == self.given.numbers[key] for key, size in wanted.numbers.items())

    def traced_ways(self, wanted: Layer) -> Iterator[tuple[Call, Layer]]:
        """Each with its layer, which is the wanted one only as far as the knobs go."""
        for call in self.ways(wanted):
            layer = self.try_trace(call)
            if layer is not None and layer != wanted:  # As when a pad before the convolution grows with the kernel.
                call = self.turned(call, layer, wanted)
                layer = self.try_trace(call)
            if layer is not None and layer.is_valid():
                yield call, layer

    def call_for(self, wanted: Layer) -> Call:
        if wanted == self.given:
            return self.problem.given
        if not self.can_reach(wanted):
            raise NotAccepted
        for call, layer in self.traced_ways(wanted):
            if layer == wanted:
                with contextlib.suppress(Exception):
                    run_plainly(self.problem, call)
                    return call
        raise NotAccepted
