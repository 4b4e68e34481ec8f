"""Loads a whole model into an adapter's library, and runs it once.

A directory holds job.json. The outcome goes to report.json there, and each value that was asked for to N.raw.
"""

from __future__ import annotations

import json
import types
from pathlib import Path
from typing import Any

import numpy as np
from convfuzz.worker.loading import load
from convfuzz.worker.server import is_adapters_fault

Json = dict[str, Any]

# Fewer values than this are settings, such as a speed, which have to be positive.
LEAST_SIGNAL = 16


class Feeds:
    """Makes up a model's inputs once it has loaded. A made-up index or length may be one that it cannot take."""

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        self.may_be_invalid = False

    def __call__(self, inputs: dict[str, tuple[list[int], np.dtype]]) -> dict[str, np.ndarray]:
        """`inputs` has the shape and the type of each."""
        self.may_be_invalid = any(dtype.kind != "f" and dtype.itemsize > 1 for _, dtype in inputs.values())
        return {name: self.draw(shape, dtype) for name, (shape, dtype) in inputs.items()}

    def draw(self, shape: list[int], dtype: np.dtype) -> np.ndarray:
        if dtype.kind in "iu" and dtype.itemsize == 1:
            return self.generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        if dtype.kind != "f" or np.prod(shape) < LEAST_SIGNAL:
            return np.ones(shape, dtype)
        return self.generator.standard_normal(shape).astype(dtype)


def report_on(adapter: types.ModuleType, job: Json, directory: Path) -> Json:
    feeds = Feeds(job["seed"])
    adapter.PROGRAM.names["whole_feeds"] = feeds
    case = {"model": job, "dtype": "f32", "post_ops": []}
    try:
        variables = adapter.PROGRAM.variables_after(case, {})
    except Exception as error:  # noqa: BLE001 - whatever it raises is reported
        why = f"{type(error).__name__}: {error}"
        if is_adapters_fault(error, adapter):
            return {"result": "unsettled", "why": why}
        if feeds.may_be_invalid:
            return {"result": "unsettled", "why": f"it loads, and then fails on inputs that were made up: {why}"}
        return {"result": "failed", "why": why}
    values = [np.asarray(value, "<f4") for value in variables["asked_for"]]
    for index, value in enumerate(values):
        value.tofile(directory / f"{index}.raw")
    kernels = adapter.kernels_of_model(variables) if hasattr(adapter, "kernels_of_model") else []
    return {"result": "ran", "kernels": kernels, "shapes": [value.shape for value in values]}


def run_model(source: Path, origin: Path, directory: Path) -> None:
    job = json.loads((directory / "job.json").read_text("utf-8"))
    report = report_on(load(str(source), str(origin)), job, directory)
    (directory / "report.json").write_text(json.dumps(report), "utf-8")
