"""The ways in which a submission can be wrong, and the words for each."""

from __future__ import annotations

import torch

from .truth import Truth

# An error below this share of a typical element is a loss of precision, not a wrong term.
ROUNDING_SHARE = 2.0**-6


class Fault(Exception):
    """`kind` is its name in the worker protocol."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind, self.message = kind, message


class Declined(Exception):
    """The case cannot be judged, for a reason that is not the submission's."""


def of_form(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> Fault | None:
    """A result's count of tensors, shapes and types against those of the reference's own."""
    if len(got) != len(wanted):
        return Fault("wrong_shape", f"wanted {len(wanted)} tensors in the result, got {len(got)}")
    for result, want in zip(got, wanted):
        if result.shape != want.shape:
            return Fault("wrong_shape", f"wanted shape {list(want.shape)}, got {list(result.shape)}")
        if result.dtype != want.dtype:
            return Fault("wrong_type", f"wanted type {want.dtype}, got {result.dtype}")
        if result.device != want.device:
            return Fault("wrong_type", f"wanted a result on {want.device}, got one on {result.device}")
    return None


def index_of(flat: int, shape: torch.Size) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return index[::-1]


def of_values(got: list[torch.Tensor], truth: Truth) -> Fault | None:
    ratios = truth.judge(got)
    if ratios is None:
        return None
    number = next(number for number, ratio in enumerate(ratios) if bool((ratio > 1).any()))
    result, want, is_wrong = got[number].reshape(-1), truth.want[number].reshape(-1), ratios[number].reshape(-1) > 1
    first = int(is_wrong.byte().argmax())
    tolerance = truth.factor * float(truth.tolerance[number].reshape(-1)[first])
    errors = (result[is_wrong] - want[is_wrong]).abs()
    if not bool(errors.isfinite().all()):
        kind, how = "not_finite", ""
    elif float(errors.max()) < ROUNDING_SHARE * float(want.nan_to_num(0, 0, 0).abs().mean()):
        kind, how = "rounding", f" by at most {float(errors.max()):.2g}, as from a narrower type or an approximation"
    else:
        kind, how = "wrong_values", ""
    output = f" in output {number}" if len(got) > 1 else ""
    return Fault(
        kind,
        f"{len(errors)} of {len(result)} element{'s' * (len(result) > 1)} wrong{output}{how}; at {index_of(first, got[number].shape)} "
        f"wanted {float(want[first]):.8g} ± {tolerance:.2g}, got {float(result[first]):.8g}",
    )
