"""The adapter for `--target FILE.py:NAME --reference PROBLEM.py`."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from convfuzz.kernel.locate import Location
from convfuzz.worker.loading import BadAdapter
from convfuzz.worker.program import Program, check_options, require_release

OPTIONS = {
    "reference": "FILE",
    "shapes": "given|nearby",
    "device": "NAME",
    "threads": "N",
    "dtypes": "LIST",
    "excludes": "LIST",
    "supports": "JSON",
    "path": "LIST",
}


def load_reference(path: Path, location: Location) -> Any:
    from .problem import module_from

    if not path.is_file():
        raise BadAdapter(f"cannot find the reference {path}")
    try:
        if path.suffix == ".pickle":  # From `convfuzz.check`.
            return Location(f"{path}:reference", location.root, location.folders).load()
        return module_from(path)
    except (Exception, SystemExit) as error:
        raise BadAdapter(f"the reference {path.name} does not load: {type(error).__name__}: {error}") from error


def against_reference(options: dict[str, str]) -> dict[str, Any]:
    """The names that an adapter defines."""
    try:
        check_options(options, OPTIONS)
    except ValueError as error:
        raise BadAdapter(f"with a reference, {error}") from None
    folders = options["path"].split(",") if options.get("path") else []
    location = Location(os.environ["CONVFUZZ_KERNEL"], Path(os.environ["CONVFUZZ_ROOT"]), folders)
    submission = location.load()

    # After the submission's module, which may set variables that PyTorch or Triton read as they load.
    import torch

    require_release("PyTorch", torch.__version__, "2.0")
    from convfuzz.kernel.program import device_poison

    from . import checker, script
    from .plan import Plan
    from .problem import BadProblem, Problem

    if isinstance(submission, torch.nn.Module) or not callable(submission):
        raise BadAdapter(f"{location.attribute} must be a module's class, since each case constructs it anew")
    # A library that picks TF32 by itself would be blamed on both modules.
    settings = [f"torch.set_num_threads({options.get('threads', 1)})", "torch.backends.cudnn.allow_tf32 = False"]
    program = Program(lambda case, data: [], "import torch", *settings)
    path = Path(options["reference"])
    reference = load_reference(path, location)
    try:
        plan = Plan(Problem.of(reference, submission), options)
    except BadProblem as error:
        raise BadAdapter(str(error)) from None
    program.prepare(*device_poison(plan.device))
    judge = checker.Checker(plan, location.attribute)
    return {
        "PROGRAM": program,
        "WRITER": functools.partial(script.Writer, judge, location, path),
        "run": judge.run,
        "OWN_FILE": judge.own_file,
        "NAME": location.attribute,
        "VERSION": f"on torch {torch.__version__}",
        "DEVICE": plan.device,
        "SUPPORTS": plan.supports(),
        "LAYERS": plan.layers(),
        "DESCRIPTION": plan.description(location.attribute),
    }
