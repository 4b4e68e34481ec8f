"""Tells `convfuzz.check` what the worker planned to test, and which cases the kernel then declined."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convfuzz.kernel.plan import Plan
from convfuzz.worker.program import Case

Run = Callable[[Case, Any], Any]


def kinds_of(case: Case) -> list[str]:
    """The kinds of case among which declines are counted."""
    features = {
        "a bias": case["bias"],
        "a stride": max(case["stride"]) > 1,
        "padding": max(case["pad_lower"]) > 0,
        "dilation": max(case["dilation"]) > 1,
        "output padding": max(case["output_padding"]) > 0,
        "groups": case["groups"] > 1,
        "a padding_mode": "pre_ops" in case,
        "another layout": set(case["layout"].values()) != {"contiguous"},
    }
    kinds = ["all cases", f"{case['pass']} in {case['dtype']}", f"{len(case['field'])}-D cases"]
    return kinds + [f"cases with {name}" for name, is_there in features.items() if is_there]


def reported(run: Run, plan: Plan, directory: Path) -> Run:
    """Writes plan.json, and returns a `run` that adds a line to calls.jsonl for each case."""
    parts = [part._asdict() for part in [*plan.parts(), *plan.unusual_parts()]]
    report = {"omissions": plan.omissions(), "parts": parts, "suspects": plan.suspects}
    unfinished = directory / f"plan-{os.getpid()}.json"  # Each job writes the same.
    unfinished.write_text(json.dumps(report), "utf-8")
    unfinished.replace(directory / "plan.json")
    calls = os.open(directory / "calls.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def run_and_count(case: Case, tensors: Any) -> Any:
        has_run = True
        try:
            return run(case, tensors)
        except NotImplementedError:
            has_run = False
            raise
        finally:
            os.write(calls, f"{json.dumps([has_run, kinds_of(case)])}\n".encode())

    return run_and_count
