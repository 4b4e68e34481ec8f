"""Small layers near the given one that the reference accepts. They are the same in every run."""

from __future__ import annotations

import random
from collections.abc import Iterator

from .knobs import Knob, Knobs, NotAccepted
from .layer import GROUPS, IN_CHANNELS, OUT_CHANNELS, Layer, Quantity
from .problem import Call

MAX_DRAWS = 4000
MAX_REFUSALS = 250
MAX_ELEMENTS = 40_000
MAX_MACS = 1 << 20
# The given channels leave room for only a few positions.
MAX_MACS_WITH_GIVEN_CHANNELS = 1 << 23

# Around the sizes at which kernels change path.
SIZES = {
    "batch": (1, 1, 2, 2, 2, 3, 3, 5),
    "in_channels": (1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33),
    "out_channels": (1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 24, 33),
    "field": (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 16, 17, 19, 24),
}
LONG_SIZES = (31, 32, 33, 63, 65, 70, 129, 257, 513, 1025)
SETTINGS = {
    "groups": (1, 2, 3, 4),
    "bias": (0, 1),
    "kernel": (1, 2, 3, 4, 5, 7),
    "stride": (1, 2, 3),
    "dilation": (1, 2, 3),
    "pad_lower": (0, 1, 2, 3),
    "pad_upper": (0, 1, 2, 3),
    "output_padding": (0, 1, 2),
}


def is_small(layer: Layer, given: Layer) -> bool:
    has_given_channels = all(layer.numbers[key] == given.numbers[key] for key in (IN_CHANNELS, OUT_CHANNELS))
    most = MAX_MACS_WITH_GIVEN_CHANNELS if has_given_channels else MAX_MACS
    return layer.elements() <= MAX_ELEMENTS and layer.macs() <= most


def draw(knobs: Knobs, rng: random.Random) -> Layer:
    """Half of the layers keep the given settings, and a quarter the given channels."""
    given = knobs.given
    changes_settings, changes_channels = rng.random() < 0.5, rng.random() < 0.75
    sizes = [knob for knob in knobs.knobs if knob.quantities[0].name in SIZES]
    outlier = rng.choice(sizes) if sizes and rng.random() < 0.4 else None
    numbers: dict[Quantity, int] = {}

    def turn(knob: Knob, number: int) -> None:
        numbers.update(dict.fromkeys(knob.quantities, number))

    for knob in knobs.knobs:
        key = knob.quantities[0]
        if knob is outlier:
            turn(knob, rng.choice(LONG_SIZES) if rng.random() < 0.5 else given.numbers[key] + rng.choice((-1, 0, 1)))
        elif key.name in SIZES and (changes_channels or not key.name.endswith("channels")):
            turn(knob, rng.choice(SIZES[key.name]))
        elif key.name in SETTINGS and changes_settings and rng.random() < 0.4:
            turn(knob, rng.choice(SETTINGS[key.name]))
    groups = max(1, numbers.get(GROUPS, given.numbers[GROUPS]))
    for knob in knobs.knobs:
        if (key := knob.quantities[0]) in (IN_CHANNELS, OUT_CHANNELS):
            turn(knob, -(-numbers.get(key, given.numbers[key]) // groups) * groups)
    layer = given.changed(numbers)
    # A norm over the last axis may be sized by the channels, which works only while the two are equal.
    if given.numbers[OUT_CHANNELS] == given.output()[-1] and rng.random() < 0.5:
        return layer.changed({OUT_CHANNELS: layer.output()[-1]})
    return layer


def nearby(knobs: Knobs) -> Iterator[tuple[Call, Layer]]:
    rng = random.Random(0)
    seen, refusals = [knobs.given], 0
    for _ in range(MAX_DRAWS):
        wanted = draw(knobs, rng)
        if not (wanted.numbers[GROUPS] > 0 and wanted.is_valid() and is_small(wanted, knobs.given)):
            continue
        _, layer = next(knobs.traced_ways(wanted), (None, wanted))
        if layer in seen or not is_small(layer, knobs.given):
            continue
        seen.append(layer)
        try:
            yield knobs.call_for(layer), layer
        except NotAccepted:
            refusals += 1
            if refusals == MAX_REFUSALS:
                return
