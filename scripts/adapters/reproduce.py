"""The end of every repro.py. convfuzz puts the adapter and the data above it."""

import faulthandler
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def check(run: Callable[..., Any], call: dict[str, Any], timeout: float) -> np.ndarray:
    tensors = {name: tensor.copy() for name, tensor in call["tensors"].items()}
    faulthandler.dump_traceback_later(timeout, exit=True)
    got, want = np.array(run(call["case"], tensors), np.float32), call["want"]
    faulthandler.cancel_dump_traceback_later()
    if any(tensors[name].tobytes() != tensor.tobytes() for name, tensor in call["tensors"].items()):
        sys.exit("FAILED: an input was changed")
    if got.shape != want.shape:
        sys.exit(f"FAILED: wanted shape {want.shape}, got {got.shape}")
    right = (np.abs(got - want) <= call["tolerance"]).reshape(-1)
    spread = slice(*call.get("may_be_nan", (0, 0)))
    right[spread] |= ~np.isfinite(got.reshape(-1)[spread])
    if not right.all():
        sys.exit(f"FAILED: {(~right).sum()} of {right.size} wrong\nwanted\n{want}\ngot\n{got}")
    return got
