"""Where to look for a bug. Once a case is shrunk, whatever is unusual in it is part of the trigger."""

from __future__ import annotations

import math

import torch

from . import data
from .layer import BATCH, IN_CHANNELS, OUT_CHANNELS, Layer

BY_FAULT = {
    "changed_input": "work on a copy, since the caller still owns the input",
    "earlier_result": "allocate a new result in each call",
    "later_call": "look for state that outlives a call, such as a cache keyed on a pointer",
    "wrong_type": "return the reference's type, on its device",
    "rounding": "look for a narrower type, TF32 or an approximate formula",
}
# Each setting's neutral value, and its name in conditions.
SETTINGS = {
    "groups": (1, "groups"),
    "stride": (1, "stride"),
    "dilation": (1, "dilation"),
    "pad_upper": (0, "padding"),
    "output_padding": (0, "output_padding"),
    "bias": (0, "bias"),
}


def features_of(layer: Layer) -> list[str]:
    used = {
        key.name for key, number in layer.numbers.items() if key.name in SETTINGS and number > SETTINGS[key.name][0]
    }
    return [feature for name, (_, feature) in SETTINGS.items() if name in used]


def sizes_of(layer: Layer) -> list[str]:
    counts = {
        "the batch": layer.numbers[BATCH],
        "input channels": layer.numbers[IN_CHANNELS],
        "output channels": layer.numbers[OUT_CHANNELS],
        "the kernel": math.prod(layer.along_axes("kernel")),
        "positions": math.prod(layer.output()),
    }
    return [name for name, count in counts.items() if count > 1]


def advise(fault: str | None, layer: Layer, given: Layer, operands: dict[str, torch.Tensor]) -> str:
    """`fault` is None where the exact oracle judges."""
    scales = {data.scale_of(operands[name].nan_to_num(1, 1, 1)) for name in ("x", "w")}
    features = features_of(layer)
    if fault in BY_FAULT:
        return BY_FAULT[fault]
    if layer == given:
        return "it fails on the given call itself"
    if layer.x_shape() == given.x_shape():
        return "look for a path that is taken only at the given input's shape"
    if data.LARGE in scales:
        return "its values are large, so look for an overflow, as in an exp with no maximum taken off"
    if data.SMALL in scales:
        return "its values are small, so look at epsilons and thresholds"
    if new := [feature for feature in features if feature not in features_of(given)]:
        return f"the given call has no {new[0]}; handle it, or leave it out with excludes={new[0]} or shapes=given"
    if features or sizes_of(layer):
        return f"look at how it handles {', '.join([*features, *sizes_of(layer)])}, and at the last, partial tile"
    return "it fails on the smallest call, so look at its formula, its precision and the parameters that it reads"
