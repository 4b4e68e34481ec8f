"""What to test of a problem: its layers, types and device, and what stays as it was given."""

from __future__ import annotations

import contextlib
import itertools
import json
from dataclasses import replace
from typing import Any

import torch
from convfuzz.kernel.options import DTYPE_SPELLINGS, chosen, listed

from . import variations
from .advice import features_of
from .comparison import Arithmetic
from .knobs import Knobs, run_plainly
from .layer import Layer, is_one_convolution
from .nearby import is_small, nearby
from .parameters import Counterparts, Start, fixed_names
from .problem import BadProblem, Call, Problem

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
NEARBY_LAYERS = 80
# The layers on which the reference's other arguments are tried.
SAMPLES = 4
# With no small layer to try, the given one serves up to this size.
MAX_SAMPLE_MACS = 1 << 31
# The truth is itself computed in f64.
LEAST_UNIT = 2.0**-40
# What other operations make of a NaN differs between correct kernels, and their constants have sizes near 1.
NOT_AMONG_OTHER_OPERATIONS = [["special"], ["subnormal"], ["channel_scales"]]


def features_among(layers: list[Layer]) -> list[str]:
    features = {feature for layer in layers for feature in features_of(layer)}
    if layers[0].is_transposed:
        features.add("transposed")
    if any(layer.along_axes("pad_lower") != layer.along_axes("pad_upper") for layer in layers):
        features.add("asymmetric_padding")
    return sorted(features)


class Plan:
    def __init__(self, problem: Problem, options: dict[str, str]) -> None:
        self.problem, self.options = problem, options
        self.device = options.get("device") or ("cuda" if torch.cuda.is_available() else "cpu")
        given_type = str(problem.inputs[problem.first_input].dtype)
        self.dtypes = chosen({"dtypes": given_type, **options}, "dtypes", list(DTYPES), DTYPE_SPELLINGS)
        self.promises = json.loads(options.get("supports", "{}"))
        self.has_nearby = options.get("shapes") != "given"
        try:
            self.knobs = Knobs(problem)
            if is_small(self.knobs.given, self.knobs.given):
                run_plainly(problem, problem.given)
        except BadProblem:
            raise
        except Exception as error:
            raise BadProblem(f"the reference fails on its own inputs: {type(error).__name__}: {error}") from error
        given = self.knobs.given
        self.fixed = fixed_names(problem)

        found = list(itertools.islice(nearby(self.knobs), NEARBY_LAYERS if self.has_nearby else 1))
        self.nearby = [layer for _, layer in found] if self.has_nearby else []
        samples = sorted(found, key=lambda pair: -min(pair[1].y_shape()))[:SAMPLES]
        if not samples and given.macs() <= MAX_SAMPLE_MACS:
            samples = [(problem.given, given)]
        self.is_eval = any(variations.needs_eval(problem, call) for call, _ in samples)
        samples = [(replace(call, is_eval=self.is_eval), layer) for call, layer in samples]
        self.variations = variations.find(self.knobs, samples) if self.nearby else []

        sample = samples[0][0] if samples else problem.given
        start = Start(problem, sample, 0, self.fixed)
        blank = problem.make_inputs(sample, lambda _, shape: torch.empty(()).expand(shape))
        self.is_one_convolution = is_one_convolution(start.module, blank)

    def not_redrawn(self) -> list[str]:
        """The reference's ones and zeros that the submission has no place for."""
        start = Start(self.problem, self.problem.given, 0, self.fixed)
        with contextlib.suppress(Exception, SystemExit):  # The first case reports it.
            found = Counterparts(start, self.problem.submission).found()
            return [name for name in start.tensors if name not in found and start.is_redrawn(name)]
        return []

    def call_for(self, layer: Layer) -> Call:
        return replace(self.knobs.call_for(layer), is_eval=self.is_eval)

    def arithmetic(self, dtype_name: str) -> Arithmetic:
        narrowest = (self.promises.get("f32_rounds_to") if dtype_name == "f32" else None) or dtype_name
        return Arithmetic(self.device, DTYPES[dtype_name], max(torch.finfo(DTYPES[narrowest]).eps, LEAST_UNIT))

    def layers(self) -> list[dict[str, Any]]:
        return [{**layer.case(), "dtype": self.dtypes[0]} for layer in (self.knobs.given, *self.nearby)]

    def supports(self) -> dict[str, Any]:
        excludes = [[condition] for condition in listed(self.options, "excludes")] if "excludes" in self.options else []
        if self.knobs.given.is_transposed:
            excludes.append(["conv"])
        return {
            "ranks": [self.knobs.given.rank],
            "passes": ["fwd"],
            "dtypes": self.dtypes,
            "features": features_among([self.knobs.given, *self.nearby]),
            "excludes": excludes + ([] if self.is_one_convolution else NOT_AMONG_OTHER_OPERATIONS),
            **self.promises,
        }

    def description(self, name: str) -> str:
        problem = self.problem
        places = [knob.place for knob in self.knobs.knobs] + [it.place for it in self.variations if it.place]
        varied = dict.fromkeys("input sizes" if isinstance(place.slot, int) else place.slot for place in places)
        if not self.has_nearby:
            others = "none were asked for"
        elif not self.nearby:
            others = "none, since the reference accepts no small one"
        else:
            others = f"{len(self.nearby)}, which vary {', '.join(map(str, varied))}"
        if self.is_eval:
            mode = "eval only, since in training mode the reference is random or keeps state"
        elif variations.Variation() in self.variations:
            mode = "as constructed, and nearby shapes also after eval()"
        else:
            mode = "as constructed"
        lines = [
            f"against its reference, in {', '.join(self.dtypes)} on {self.device}",
            f"  given:    {problem.describe(problem.given, name)}",
            f"  nearby:   {others}",
            f"  mode:     {mode}",
            f"  judge:    {'the exact oracle' if self.is_one_convolution else 'the reference in f64'}",
        ]
        if kept := self.not_redrawn():
            lines.append(f"  not drawn again, since {name} has no such tensor: {', '.join(kept)}")
        return "\n".join(lines)
