"""Loads an adapter, and explains why one does not load."""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
import traceback
import types
from pathlib import Path

from convfuzz.worker.sources import own_files
from convfuzz.worker.template import can_fork, serve_forks

PROTOCOL = 1
EXAMPLE = 'SUPPORTS = {"ranks": [2], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride"]}'
# The other names by which adapters import these.
ALIASES = {
    "convfuzz_layouts": "convfuzz.layouts",
    "convfuzz_onnx": "convfuzz.onnx_model.build",
    "convfuzz_program": "convfuzz.worker.program",
}


class BadAdapter(Exception):
    """The message says what to change."""


def is_shipped(path: str) -> bool:
    return Path(path).is_relative_to(Path(__file__).parents[1])


def import_adapter(source: str, origin: str) -> types.ModuleType:
    sys.modules.update({alias: importlib.import_module(name) for alias, name in ALIASES.items()})
    adapter = sys.modules["convfuzz_adapter"] = types.ModuleType("convfuzz_adapter")
    adapter.__file__ = origin
    sys.path.insert(0, os.path.dirname(os.path.abspath(origin)))
    gc.disable()  # Collecting while a large library loads only slows each start.
    with open(source, "rb") as file:
        exec(compile(file.read(), origin, "exec"), vars(adapter))  # noqa: S102 - running it is the job
    return adapter


def set_up(adapter: types.ModuleType, options: dict[str, str]) -> None:
    if hasattr(adapter, "setup"):
        adapter.setup(options)
    elif options:
        raise BadAdapter(f"it has no function setup(options) to take --target-opt {next(iter(options))}")
    gc.freeze()
    gc.enable()
    if not callable(getattr(adapter, "run", None)):
        raise BadAdapter(
            "it has no function run(case, tensors); add one, or name a PyTorch-style kernel as FILE.py:NAME"
        )
    if not isinstance(getattr(adapter, "SUPPORTS", None), dict):
        raise BadAdapter(f"it has no dict SUPPORTS; add one such as {EXAMPLE}")


def explain(error: BaseException, origin: str) -> str:
    if isinstance(error, BadAdapter):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"fix the syntax error in {error.filename}, line {error.lineno}: {error.msg}"
    if isinstance(error, ModuleNotFoundError):
        return f"{error} in {sys.executable}; install it there, or choose another interpreter with --python"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
    place = f" (line {lines[-1]})" if lines and not is_shipped(origin) else ""
    return f"{type(error).__name__}: {error}{place}"


def load(source: str, origin: str, template_point: str = "") -> types.ModuleType:
    """At a template point, this process stays behind and each of its forks goes on."""

    def leave_template(point: str, is_shared: bool = False) -> None:
        if template_point == point and can_fork():
            own_files(adapter)  # Once, and not in every fork.
            serve_forks({"protocol": PROTOCOL}, is_shared)

    adapter = import_adapter(source, origin)
    leave_template("before_setup", is_shared=True)
    options = json.loads(os.environ.get("CONVFUZZ_OPTIONS", "{}"))
    if hasattr(adapter, "import_for_options"):
        adapter.import_for_options(options)
    leave_template("before_setup")
    set_up(adapter, options)
    leave_template("after_setup")
    return adapter
